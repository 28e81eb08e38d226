package org.apache.iceberg.rest;

import java.io.File;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.Files;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.io.OutputFile;
import org.apache.iceberg.io.PositionOutputStream;
import org.apache.iceberg.io.SeekableInputStream;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/** Iceberg's reference servlet on its JDBC catalog. Its own launcher would listen on every interface. */
public class Reference {
  /** Hadoop's local file system starts a chmod process for each file, which would flatter us. */
  public static class PlainFiles implements FileIO {
    public InputFile newInputFile(String path) {
      return new NamedInput(path, Files.localInput(file(path)));
    }

    public OutputFile newOutputFile(String path) {
      return new NamedOutput(path, Files.localOutput(file(path)));
    }

    public void deleteFile(String path) {
      file(path).delete();
    }

    private static File file(String location) {
      return new File(location.replaceFirst("^file:", ""));
    }
  }

  /** Iceberg's local files report their path, which would drop the scheme from a location. */
  record NamedInput(String location, InputFile file) implements InputFile {
    public long getLength() {
      return file.getLength();
    }

    public SeekableInputStream newStream() {
      return file.newStream();
    }

    public boolean exists() {
      return file.exists();
    }
  }

  record NamedOutput(String location, OutputFile file) implements OutputFile {
    public PositionOutputStream create() {
      return file.create();
    }

    public PositionOutputStream createOrOverwrite() {
      return file.createOrOverwrite();
    }

    public InputFile toInputFile() {
      return new NamedInput(location, file.toInputFile());
    }
  }

  public static void main(String[] arguments) throws Exception {
    var settings = new HashMap<>(Map.of(
        "type", "jdbc",
        "uri", arguments[1],
        "warehouse", arguments[2],
        "clients", arguments[1].contains("sqlite") ? "1" : "10",
        "jdbc.schema-version", "V1",
        "io-impl", PlainFiles.class.getName()));
    for (int index = 3; index < arguments.length; index++) {
      String[] setting = arguments[index].split("=", 2);
      settings.put(setting[0], setting[1]);
    }
    var adapter = new RESTCatalogAdapter(CatalogUtil.buildIcebergCatalog("reference", settings, null));
    var context = new ServletContextHandler();
    context.addServlet(new ServletHolder(new RESTCatalogServlet(adapter)), "/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
    server.setHandler(context);
    server.start();
    server.join();
  }
}
