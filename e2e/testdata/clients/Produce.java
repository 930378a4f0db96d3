import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Usage: Produce BROKERS. Each line of input is TOPIC, KEY, VALUE and any NAME=VALUE headers, between tabs. */
public class Produce {
    public static void main(String[] args) throws Exception {
        // Small batches spread the records that have no key.
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "batch.size", 512);
        var sent = new ArrayList<Future<?>>();
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (var line : new String(System.in.readAllBytes(), UTF_8).lines().toList()) {
                var fields = line.split("\t", -1);
                var record = new ProducerRecord<>(fields[0], fields[1].isEmpty() ? null : fields[1], fields[2]);
                for (int i = 3; i < fields.length; i++) {
                    var header = fields[i].split("=", 2);
                    record.headers().add(header[0], header[1].getBytes(UTF_8));
                }
                sent.add(producer.send(record));
            }
            for (var acknowledgement : sent) {
                acknowledgement.get();
            }
        }
    }
}
