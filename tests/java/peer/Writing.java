import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.*;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.iceberg.*;
import org.apache.iceberg.data.*;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.deletes.*;
import org.apache.iceberg.encryption.EncryptedOutputFile;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.io.*;
import org.apache.iceberg.mapping.MappingUtil;
import org.apache.iceberg.mapping.NameMapping;
import org.apache.iceberg.mapping.NameMappingParser;
import org.apache.iceberg.parquet.ParquetUtil;

/** Appends rows and deletes them, in each way that Iceberg's Java library can. */
final class Writing {
  private final Table table;
  private final OutputFileFactory names;

  Writing(Table table) {
    this.table = table;
    this.names = OutputFileFactory.builderFor(table, 0, 0).format(FileFormat.PARQUET).build();
  }

  void append(JsonNode rows) throws IOException {
    Map<PartitionKey, List<Record>> partitions = new LinkedHashMap<>();
    for (JsonNode row : rows) {
      Record record = (Record) Values.parse(table.schema().asStruct(), row);
      PartitionKey key = new PartitionKey(table.spec(), table.schema());
      key.partition(new InternalRecordWrapper(table.schema().asStruct()).wrap(record));
      partitions.computeIfAbsent(key, unused -> new ArrayList<>()).add(record);
    }
    AppendFiles append = table.newAppend();
    for (var partition : partitions.entrySet()) {
      DataWriter<Record> writer = writers().build().newDataWriter(file(), table.spec(), partition.getKey());
      try (writer) {
        partition.getValue().forEach(writer::write);
      }
      append.appendFile(writer.toDataFile());
    }
    append.commit();
  }

  /** As Spark's `add_files` does, into the unpartitioned spec that the table began with. */
  void addFile(String location) {
    String given = table.properties().get(TableProperties.DEFAULT_NAME_MAPPING);
    NameMapping mapping = given == null ? MappingUtil.create(table.schema()) : NameMappingParser.fromJson(given);
    table.updateProperties().set(TableProperties.DEFAULT_NAME_MAPPING, NameMappingParser.toJson(mapping)).commit();
    InputFile file = table.io().newInputFile(location);
    Metrics metrics = ParquetUtil.fileMetrics(file, MetricsConfig.forTable(table), mapping);
    DataFiles.Builder described = DataFiles.builder(table.specs().get(0)).withInputFile(file).withMetrics(metrics);
    table.newAppend().appendFile(described.withFormat(FileFormat.PARQUET).build()).commit();
  }

  void deleteByPosition(Set<Long> ids, boolean fileForEach) throws IOException {
    RowDelta delta = table.newRowDelta();
    for (List<Reading.Row> rows : grouped(ids, row -> fileForEach ? location(row) : partition(row))) {
      FileScanTask task = rows.get(0).task();
      PositionDeleteWriter<Record> writer = writers().build().newPositionDeleteWriter(file(), task.spec(), task.partition());
      rows.sort(Comparator.comparing(Writing::location).thenComparing(Reading.Row::position));
      try (writer) {
        rows.forEach(row -> writer.write(PositionDelete.<Record>create().set(location(row), row.position())));
      }
      delta.addDeletes(writer.toDeleteFile());
    }
    delta.commit();
  }

  void deleteByVector(Set<Long> ids) throws IOException {
    Map<String, PositionDeleteIndex> earlier = new HashMap<>();
    DeleteLoader loader = new BaseDeleteLoader(each -> table.io().newInputFile(each.location()));
    BaseDVFileWriter writer = new BaseDVFileWriter(
        OutputFileFactory.builderFor(table, 0, 0).format(FileFormat.PUFFIN).build(), earlier::get);
    for (List<Reading.Row> rows : grouped(ids, Writing::location)) {
      FileScanTask task = rows.get(0).task();
      String path = task.file().location();
      List<DeleteFile> old = task.deletes().stream().filter(each -> each.content() == FileContent.POSITION_DELETES).toList();
      if (!old.isEmpty()) {
        earlier.put(path, loader.loadPositionDeletes(old, path));
      }
      rows.forEach(row -> writer.delete(path, row.position(), task.spec(), task.partition()));
    }
    writer.close();
    RowDelta delta = table.newRowDelta().validateFromSnapshot(table.currentSnapshot().snapshotId());
    writer.result().deleteFiles().forEach(delta::addDeletes);
    writer.result().rewrittenDeleteFiles().forEach(delta::removeDeletes);
    delta.commit();
  }

  /** Deletes whatever equals these rows in some columns: within their partitions, or everywhere. */
  void deleteByEquality(Set<Long> ids, List<String> columns, boolean everywhere) throws IOException {
    Schema keys = table.schema().select(columns);
    int[] fieldIds = columns.stream().mapToInt(each -> table.schema().findField(each).fieldId()).toArray();
    RowDelta delta = table.newRowDelta();
    for (List<Reading.Row> rows : grouped(ids, row -> everywhere ? "" : partition(row))) {
      FileScanTask task = rows.get(0).task();
      EqualityDeleteWriter<Record> writer = writers().equalityFieldIds(fieldIds).equalityDeleteRowSchema(keys).build()
          .newEqualityDeleteWriter(file(), everywhere ? table.specs().get(0) : task.spec(), everywhere ? null : task.partition());
      try (writer) {
        for (Reading.Row row : rows) {
          Record key = GenericRecord.create(keys);
          columns.forEach(each -> key.setField(each, row.record().getField(each)));
          writer.write(key);
        }
      }
      delta.addDeletes(writer.toDeleteFile());
    }
    delta.commit();
  }

  private Collection<List<Reading.Row>> grouped(Set<Long> ids, Function<Reading.Row, String> group) throws IOException {
    return new Reading(table).planned(Expressions.alwaysTrue()).stream()
        .filter(row -> ids.contains((Long) row.record().getField("id")))
        .collect(Collectors.groupingBy(group, TreeMap::new, Collectors.toCollection(ArrayList::new)))
        .values().stream().<List<Reading.Row>>map(each -> each).toList();
  }

  private static String location(Reading.Row row) {
    return row.task().file().location();
  }

  private static String partition(Reading.Row row) {
    PartitionSpec spec = row.task().spec();
    return spec.specId() + " " + spec.partitionToPath(row.task().partition()) + " " + row.task().partition();
  }

  private GenericFileWriterFactory.Builder writers() {
    return new GenericFileWriterFactory.Builder(table);
  }

  private EncryptedOutputFile file() {
    return names.newOutputFile();
  }
}
