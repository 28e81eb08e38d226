import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.*;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.expressions.Term;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.transforms.Transforms;
import org.apache.iceberg.types.Types;

/** Runs one command for each line of JSON on standard input, and answers each with a line. */
public final class Peer {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Map<String, RESTCatalog> CATALOGS = new HashMap<>();

  public static void main(String[] arguments) throws IOException {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Map<String, Object> answer = new HashMap<>();
      try {
        JsonNode command = JSON.readTree(line);
        answer.put("result", run(load(command), command));
      } catch (Exception error) {
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        answer.put("error", trace.toString());
      }
      System.out.write(JSON.writeValueAsBytes(answer));
      System.out.println();
    }
    System.exit(0);
  }

  private static Table load(JsonNode command) {
    String uri = command.get("uri").asText();
    String planning = command.path("planning").asText("client");
    RESTCatalog catalog = CATALOGS.computeIfAbsent(uri + " " + planning, unused -> {
      RESTCatalog made = new RESTCatalog();
      made.setConf(new Configuration());
      made.initialize("lake", Map.of(
          "uri", uri,
          "scan-planning-mode", planning,
          "io-impl", "org.apache.iceberg.hadoop.HadoopFileIO",
          "rest-metrics-reporting-enabled", "false"));
      return made;
    });
    return catalog.loadTable(TableIdentifier.parse(command.get("table").asText()));
  }

  private static Object run(Table table, JsonNode command) throws IOException {
    String column = command.path("column").asText();
    Set<Long> ids = new HashSet<>();
    command.path("ids").forEach(each -> ids.add(each.asLong()));
    Reading reading = new Reading(table);
    List<Object> found = new ArrayList<>();
    switch (command.get("do").asText()) {
      case "rows" -> reading.planned(Expressions.alwaysTrue())
          .forEach(row -> found.add(Values.spell(table.schema().asStruct(), row.record())));
      case "files" -> table.newScan().planFiles().forEach(task -> found.add(task.file().location()));
      case "lineage" -> reading.planned(Expressions.alwaysTrue()).forEach(row -> {
        DataFile file = row.task().file();
        Long rowId = file.firstRowId() == null ? null : file.firstRowId() + row.position();
        found.add(Arrays.asList(row.record().getField("id"), file.dataSequenceNumber(), file.fileSequenceNumber(), rowId));
      });
      case "decode_bounds" -> reading.decodeBounds();
      case "matching" -> {
        for (JsonNode filter : command.get("filters")) {
          found.add(reading.matching(filter));
        }
      }
      case "misdescribed" -> found.addAll(reading.misdescribed());
      case "append" -> new Writing(table).append(command.get("rows"));
      case "add_file" -> new Writing(table).addFile(command.get("location").asText());
      case "delete_by_position" -> new Writing(table).deleteByPosition(ids, command.get("file_for_each").asBoolean());
      case "delete_by_vector" -> new Writing(table).deleteByVector(ids);
      case "delete_by_equality" -> new Writing(table).deleteByEquality(
          ids, List.of(JSON.treeToValue(command.get("columns"), String[].class)), command.get("everywhere").asBoolean());
      case "delete_files" -> table.newDelete().deleteFromRowFilter(reading.filter(command.get("filter"))).commit();
      case "add_column" -> table.updateSchema()
          .addColumn(command.path("parent").textValue(), column, Types.fromPrimitiveString(command.get("type").asText()))
          .commit();
      case "drop_column" -> table.updateSchema().deleteColumn(column).commit();
      case "rename_column" -> table.updateSchema().renameColumn(column, command.get("to").asText()).commit();
      case "move_column" -> table.updateSchema().moveFirst(column).commit();
      case "promote_column" -> table.updateSchema()
          .updateColumn(column, Types.fromPrimitiveString(command.get("type").asText())).commit();
      case "add_partition_field" -> table.updateSpec().addField(term(command)).commit();
      case "remove_partition_field" -> table.updateSpec().removeField(command.get("name").asText()).commit();
      case "sort_by" -> table.replaceSortOrder().desc(column).commit();
      default -> throw new IllegalArgumentException(command.get("do").asText());
    }
    return found;
  }

  private static Term term(JsonNode command) {
    return Expressions.transform(command.get("column").asText(), Transforms.fromString(command.get("transform").asText()));
  }
}
