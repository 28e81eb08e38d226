import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.Catalog;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.catalog.ViewCatalog;
import org.apache.iceberg.view.View;

/**
 * Writes straight to a catalog: DirectWriter TYPE URI WAREHOUSE NAMESPACE TABLE...
 *
 * <p>It copies the view `recent` to `from_java`, and commits once to the table `described`. Then it prints a line,
 * and sets the properties java-0 to java-4 on each of the other tables, one in each commit.
 */
public class DirectWriter {
  public static void main(String[] arguments) {
    Map<String, String> options = Map.of("type", arguments[0], "uri", arguments[1], "warehouse", arguments[2]);
    Catalog catalog = CatalogUtil.buildIcebergCatalog("upstream", options, new Configuration());
    String namespace = arguments[3];

    ViewCatalog views = (ViewCatalog) catalog;
    View view = views.loadView(TableIdentifier.of(namespace, "recent"));
    views.buildView(TableIdentifier.of(namespace, "from_java"))
        .withSchema(view.schema())
        .withDefaultNamespace(view.currentVersion().defaultNamespace())
        .withQuery("spark", view.sqlFor("spark").sql())
        .create();
    catalog.loadTable(TableIdentifier.of(namespace, "described")).updateProperties().set("by", "java").commit();

    System.out.println("racing");
    for (int number = 0; number < 5; number++) {
      for (int position = 4; position < arguments.length; position++) {
        Table table = catalog.loadTable(TableIdentifier.of(namespace, arguments[position]));
        table.updateProperties().set("java-" + number, "set").commit();
      }
    }
    System.exit(0);
  }
}
