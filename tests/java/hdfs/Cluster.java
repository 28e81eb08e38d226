import java.io.File;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.hdfs.MiniDFSNNTopology.NNConf;
import org.apache.hadoop.hdfs.MiniDFSNNTopology.NSConf;

/** Runs a standby NameNode, an active one and a DataNode on loopback. It takes the NameNodes' ports, in that order. */
public final class Cluster {
  public static void main(String[] ports) throws Exception {
    Configuration settings = new Configuration();
    settings.set("dfs.blocksize", "1048576"); // so that a small file has several blocks
    settings.set("dfs.namenode.file.close.num-committed-allowed", "1"); // or a close often waits half a second
    MiniDFSNNTopology topology = new MiniDFSNNTopology().addNameservice(new NSConf("mini")
        .addNN(new NNConf("standby").setIpcPort(Integer.parseInt(ports[0])))
        .addNN(new NNConf("active").setIpcPort(Integer.parseInt(ports[1]))));
    MiniDFSCluster cluster = new MiniDFSCluster.Builder(settings, new File("data").getAbsoluteFile())
        .nnTopology(topology).numDataNodes(1).build();
    cluster.transitionToActive(1);
    cluster.waitActive(1);
    Path shared = new Path("/shared");
    cluster.getFileSystem(1).mkdirs(shared);
    cluster.getFileSystem(1).setPermission(shared, new FsPermission((short) 0777));
    Files.createFile(Paths.get("ready"));
    Thread.currentThread().join();
  }
}
