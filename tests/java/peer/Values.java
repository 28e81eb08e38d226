import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.LongNode;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.*;
import java.util.*;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.expressions.Literal;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.ByteBuffers;
import org.apache.iceberg.util.DateTimeUtil;

/**
 * Converts between Iceberg's generic values and the JSON that the tests use. There, dates and times are
 * numbers of ticks, floats and decimals are text, bytes are hexadecimal, and a map is a list of pairs.
 */
final class Values {
  private static final HexFormat HEX = HexFormat.of();

  static Object parse(Type type, JsonNode node) {
    if (node == null || node.isNull()) {
      return null;
    }
    return switch (type.typeId()) {
      case BOOLEAN -> node.asBoolean();
      case INTEGER -> node.asInt();
      case LONG -> node.asLong();
      case FLOAT -> (float) Double.parseDouble(node.asText());
      case DOUBLE -> Double.parseDouble(node.asText());
      case DECIMAL -> new BigDecimal(node.asText());
      case DATE -> DateTimeUtil.dateFromDays(node.asInt());
      case TIME -> DateTimeUtil.timeFromMicros(node.asLong());
      case TIMESTAMP -> ((Types.TimestampType) type).shouldAdjustToUTC()
          ? DateTimeUtil.timestamptzFromMicros(node.asLong())
          : DateTimeUtil.timestampFromMicros(node.asLong());
      case TIMESTAMP_NANO -> ((Types.TimestampNanoType) type).shouldAdjustToUTC()
          ? DateTimeUtil.timestamptzFromNanos(node.asLong())
          : DateTimeUtil.timestampFromNanos(node.asLong());
      case STRING -> node.asText();
      case BINARY -> ByteBuffer.wrap(HEX.parseHex(node.asText()));
      case FIXED -> HEX.parseHex(node.asText());
      case UUID -> {
        ByteBuffer bytes = ByteBuffer.wrap(HEX.parseHex(node.asText()));
        yield new UUID(bytes.getLong(), bytes.getLong());
      }
      case STRUCT -> {
        Record record = GenericRecord.create(type.asStructType());
        for (Types.NestedField field : type.asStructType().fields()) {
          record.setField(field.name(), parse(field.type(), node.get(field.name())));
        }
        yield record;
      }
      case LIST -> {
        List<Object> list = new ArrayList<>();
        node.forEach(each -> list.add(parse(type.asListType().elementType(), each)));
        yield list;
      }
      case MAP -> {
        Types.MapType map = type.asMapType();
        Map<Object, Object> found = new LinkedHashMap<>();
        node.forEach(pair -> found.put(parse(map.keyType(), pair.get(0)), parse(map.valueType(), pair.get(1))));
        yield found;
      }
      default -> throw new IllegalArgumentException(type.toString());
    };
  }

  /** The class that the reader gives for these types depends on the file, and on whether it is a partition value. */
  static Record uniform(Record record) {
    for (Types.NestedField field : record.struct().fields()) {
      Object value = record.getField(field.name());
      if (value instanceof Record inner) {
        uniform(inner);
      } else if (value instanceof ByteBuffer buffer && field.type().typeId() == Type.TypeID.FIXED) {
        record.setField(field.name(), ByteBuffers.toByteArray(buffer));
      } else if (value instanceof OffsetDateTime int96 && field.type().equals(Types.TimestampType.withoutZone())) {
        record.setField(field.name(), int96.toLocalDateTime());
      } else if (value instanceof Long nanos && field.type().typeId() == Type.TypeID.TIMESTAMP_NANO) {
        record.setField(field.name(), parse(field.type(), LongNode.valueOf(nanos)));
      }
    }
    return record;
  }

  /** As an engine puts it in a filter. */
  static Literal<?> literal(Type type, JsonNode node) {
    return switch (type.typeId()) {
      case DATE -> Literal.of(node.asInt());
      case TIME, TIMESTAMP -> Literal.of(node.asLong());
      case TIMESTAMP_NANO -> Literal.of(DateTimeUtil.nanosToIsoTimestamp(node.asLong())
          + (((Types.TimestampNanoType) type).shouldAdjustToUTC() ? "+00:00" : ""));
      default -> Expressions.lit(parse(type, node));
    };
  }

  static Object spell(Type type, Object value) {
    if (value == null) {
      return null;
    }
    return switch (type.typeId()) {
      case FLOAT, DOUBLE -> Double.toString(((Number) value).doubleValue());
      case DECIMAL -> ((BigDecimal) value).toPlainString();
      case DATE -> ((LocalDate) value).toEpochDay();
      case TIME -> ((LocalTime) value).toNanoOfDay() / 1000;
      case TIMESTAMP -> ticks(value, 1_000_000);
      case TIMESTAMP_NANO -> ticks(value, 1_000_000_000);
      case BINARY, FIXED -> HEX.formatHex(
          value instanceof ByteBuffer buffer ? ByteBuffers.toByteArray(buffer) : (byte[]) value);
      case UUID -> value.toString().replace("-", "");
      case STRUCT -> {
        Map<String, Object> members = new LinkedHashMap<>();
        for (Types.NestedField field : type.asStructType().fields()) {
          members.put(field.name(), spell(field.type(), ((Record) value).getField(field.name())));
        }
        yield members;
      }
      case LIST -> ((List<?>) value).stream().map(each -> spell(type.asListType().elementType(), each)).toList();
      case MAP -> ((Map<?, ?>) value).entrySet().stream()
          .map(pair -> Arrays.asList(
              spell(type.asMapType().keyType(), pair.getKey()), spell(type.asMapType().valueType(), pair.getValue())))
          .toList();
      default -> value;
    };
  }

  private static long ticks(Object value, long perSecond) {
    Instant moment = value instanceof LocalDateTime local
        ? local.toInstant(ZoneOffset.UTC)
        : ((OffsetDateTime) value).toInstant();
    return moment.getEpochSecond() * perSecond + moment.getNano() / (1_000_000_000 / perSecond);
  }
}
