import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/** The job in Kafka Streams, exactly_once_v2, with Jackson. */
public class StreamsPeer {
    public record Calibration(String probe_id, String calibration_id, double[] negatives) {}

    public record Margin(String id, String probe_id, double margin, long timestamp) {}

    public record Claim(
            int schema_version, String id, String probe_id, String calibration_id, double margin,
            double score, double p_value, Map<String, Boolean> alarms, String origin, long timestamp) {}

    static final String[] TARGETS = {"0.1", "0.01", "0.001"};
    static final int[] ONE_IN = {10, 100, 1000};
    static final ObjectMapper JSON = JsonMapper.builder()
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
            .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
            .build();

    static class Scorer extends ContextualFixedKeyProcessor<byte[], byte[], byte[]> {
        final ObjectReader reader = JSON.readerFor(Margin.class);
        final ObjectWriter writer = JSON.writerFor(Claim.class);
        final long[] alarmCounts = new long[TARGETS.length];
        final Calibration calibration;
        final double[] negatives;
        final double scale;

        Scorer(Calibration calibration) {
            this.calibration = calibration;
            negatives = calibration.negatives();
            double mean = Arrays.stream(negatives).average().orElseThrow();
            scale = Math.sqrt(
                    Arrays.stream(negatives).map(x -> (x - mean) * (x - mean)).average().orElseThrow());
        }

        @Override
        public void process(FixedKeyRecord<byte[], byte[]> record) {
            try {
                Margin input = reader.readValue(record.value());
                if (Double.isFinite(input.margin()) && calibration.probe_id().equals(input.probe_id())) {
                    context().forward(record.withValue(writer.writeValueAsBytes(claim(input))));
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        Claim claim(Margin input) {
            int gaps = negatives.length + 1;
            int atLeast = gaps - countBelow(input.margin());
            Map<String, Boolean> alarms = new LinkedHashMap<>();
            for (int i = 0; i < TARGETS.length; i++) {
                boolean isAlarm = (long) atLeast * ONE_IN[i] <= gaps;
                alarms.put(TARGETS[i], isAlarm);
                alarmCounts[i] += isAlarm ? 1 : 0;
            }
            RecordMetadata source = context().recordMetadata().orElseThrow();
            return new Claim(
                    1, input.id(), input.probe_id(), calibration.calibration_id(), input.margin(),
                    1 / (1 + Math.exp(-input.margin() / scale)), (double) atLeast / gaps, alarms,
                    source.topic() + ":" + source.partition() + ":" + source.offset(), input.timestamp());
        }

        int countBelow(double margin) {
            int low = 0;
            int high = negatives.length;
            while (low < high) {
                int middle = (low + high) >>> 1;
                if (negatives[middle] < margin) {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
            return low;
        }
    }

    public static void main(String[] arguments) throws IOException {
        Calibration calibration = JSON.readValue(new File(arguments[4]), Calibration.class);
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(arguments[2], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
                .processValues(() -> new Scorer(calibration))
                .to(arguments[3], Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));
        Properties settings = new Properties();
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[0]);
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, arguments[1]);
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        // The default of 16 KB would handicap it.
        settings.put(StreamsConfig.producerPrefix("batch.size"), 512 * 1024);
        new KafkaStreams(builder.build(), settings).start();
    }
}
