import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.data.*;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetReaders;
import org.apache.iceberg.expressions.*;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.mapping.NameMappingParser;
import org.apache.iceberg.parquet.Parquet;
import org.apache.iceberg.types.Comparators;
import org.apache.iceberg.types.Conversions;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.TypeUtil;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.NaNUtil;
import org.apache.iceberg.util.PartitionUtil;

/** Reads a table with Iceberg's own planner, Parquet reader and delete filter. */
final class Reading {
  record Row(FileScanTask task, long position, Record record) {}

  private final Table table;
  private final Schema projection;
  private final Map<List<Object>, List<Record>> known = new HashMap<>();

  Reading(Table table) {
    this.table = table;
    this.projection = TypeUtil.join(table.schema(), new Schema(MetadataColumns.ROW_POSITION));
  }

  /** Every live row of the files that are planned for a filter. */
  List<Row> planned(Expression filter) throws IOException {
    List<Row> rows = new ArrayList<>();
    try (CloseableIterable<FileScanTask> tasks = table.newScan().filter(filter).planFiles()) {
      for (FileScanTask task : tasks) {
        // An engine's reader must be able to bind the residual. Java fails on this one for a null partition value.
        if (filter.op() != Expression.Operation.NOT_STARTS_WITH) {
          Binder.bind(table.schema().asStruct(), task.residual(), true);
        }
        for (Record record : live(task)) {
          rows.add(new Row(task, (Long) record.getField("_pos"), record));
        }
      }
    }
    return rows;
  }

  /** The ids of the rows that match. Nulls and NaN, on which engines differ, match no comparison. */
  List<Object> matching(JsonNode given) throws IOException {
    Expression filter = filter(given);
    Expression certain = filter;
    if (given.has("values")) {
      String column = given.get("column").asText();
      certain = Expressions.and(Expressions.notNull(column), filter);
      Type type = table.schema().findType(column);
      if (type.equals(Types.FloatType.get()) || type.equals(Types.DoubleType.get())) {
        certain = Expressions.and(Expressions.notNaN(column), certain);
      }
    }
    Expression exact = certain;
    return planned(filter).stream().filter(row -> matches(exact, row)).map(row -> row.record.getField("id")).toList();
  }

  /** The files without deletes whose statistics do not fit their rows. As for a DELETE, no NaN count means no NaN. */
  Set<String> misdescribed() throws IOException {
    Set<String> found = new TreeSet<>();
    try (CloseableIterable<FileScanTask> tasks = table.newScan().includeColumnStats().planFiles()) {
      for (FileScanTask task : tasks) {
        Map<Integer, Long> counted = task.file().valueCounts();
        for (int id : counted == null || !task.deletes().isEmpty() ? Set.<Integer>of() : counted.keySet()) {
          if (projection.accessorForField(id) != null && !fits(task, id)) {
            found.add(task.file().location());
          }
        }
      }
    }
    return found;
  }

  private boolean fits(FileScanTask task, int id) throws IOException {
    List<Object> values = new ArrayList<>();
    for (Record record : live(task)) {
      values.add(projection.accessorForField(id).get(new InternalRecordWrapper(record.struct()).wrap(record)));
    }
    DataFile file = task.file();
    Type.PrimitiveType type = projection.findType(id).asPrimitiveType();
    Comparator<Object> order = Comparators.forType(type);
    Object lower = Conversions.fromByteBuffer(type, entry(file.lowerBounds(), id, null));
    Object upper = Conversions.fromByteBuffer(type, entry(file.upperBounds(), id, null));
    return file.valueCounts().get(id) == values.size()
        && entry(file.nullValueCounts(), id, -1L) == values.stream().filter(Objects::isNull).count()
        && entry(file.nanValueCounts(), id, 0L) == values.stream().filter(NaNUtil::isNaN).count()
        && values.stream().filter(each -> each != null && !NaNUtil.isNaN(each)).allMatch(
            each -> (lower == null || order.compare(lower, each) <= 0) && (upper == null || order.compare(each, upper) <= 0));
  }

  private static <T> T entry(Map<Integer, T> statistic, int id, T otherwise) {
    return statistic == null ? otherwise : statistic.getOrDefault(id, otherwise);
  }

  /** Throws if a filter on some column would. */
  void decodeBounds() throws IOException {
    try (CloseableIterable<FileScanTask> tasks = table.newScan().includeColumnStats().planFiles()) {
      for (FileScanTask task : tasks) {
        for (var bounds : Arrays.asList(task.file().lowerBounds(), task.file().upperBounds())) {
          for (int id : bounds == null ? Set.<Integer>of() : bounds.keySet()) {
            if (table.schema().findType(id) != null) {
              Conversions.fromByteBuffer(table.schema().findType(id), bounds.get(id));
            }
          }
        }
      }
    }
  }

  Expression filter(JsonNode given) {
    String column = given.get("column").asText();
    Expression.Operation operation = Expression.Operation.valueOf(given.get("op").asText());
    if (!given.has("values")) {
      return Expressions.predicate(operation, column);
    }
    List<Literal<?>> literals = new ArrayList<>();
    given.get("values").forEach(each -> literals.add(Values.literal(table.schema().findType(column), each)));
    if (literals.size() == 1) {
      return Expressions.predicate(operation, column, literals.get(0));
    }
    return Expressions.predicate(operation, column, literals.stream().map(Literal::value).toList());
  }

  private boolean matches(Expression filter, Row row) {
    Types.StructType struct = row.record.struct();
    return new Evaluator(struct, filter).eval(new InternalRecordWrapper(struct).wrap(row.record));
  }

  private List<Record> live(FileScanTask task) throws IOException {
    List<Object> key = new ArrayList<>(List.of(task.file().location()));
    task.deletes().forEach(each -> key.add(each.location()));
    if (!known.containsKey(key)) {
      DeleteFilter<Record> deletes = deleteFilter(task);
      Schema needed = deletes.requiredSchema();
      Map<Integer, ?> constants = PartitionUtil.constantsMap(task, IdentityPartitionConverters::convertConstant);
      Parquet.ReadBuilder reader = Parquet.read(table.io().newInputFile(task.file().location()))
          .project(needed)
          .createReaderFunc(inFile -> GenericParquetReaders.buildReader(needed, inFile, constants));
      String mapping = table.properties().get(TableProperties.DEFAULT_NAME_MAPPING);
      if (mapping != null) {
        reader.withNameMapping(NameMappingParser.fromJson(mapping));
      }
      List<Record> records = new ArrayList<>();
      try (CloseableIterable<Record> rows = deletes.filter(CloseableIterable.transform(reader.build(), Values::uniform))) {
        rows.forEach(records::add);
      }
      known.put(key, records);
    }
    return known.get(key);
  }

  /** As in Spark, a column that rows were deleted by is found in an earlier schema if it has been dropped. */
  private DeleteFilter<Record> deleteFilter(FileScanTask task) {
    Map<Integer, Types.NestedField> fields = new HashMap<>();
    new TreeMap<>(table.schemas()).values().forEach(each -> fields.putAll(TypeUtil.indexById(each.asStruct())));
    return new DeleteFilter<>(
        task.file().location(), task.deletes(), fields::get, projection, new org.apache.iceberg.deletes.DeleteCounter(), true) {
      @Override
      protected StructLike asStructLike(Record record) {
        return new InternalRecordWrapper(requiredSchema().asStruct()).wrap(record);
      }

      @Override
      protected InputFile getInputFile(String location) {
        return table.io().newInputFile(location);
      }
    };
  }
}
