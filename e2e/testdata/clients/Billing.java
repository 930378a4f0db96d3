import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;

/** Usage: Billing BROKERS GROUP TOPIC RETRY_TOPIC. The application around the Spring recipe; it acts as billing.py does. */
public class Billing {
    public static void main(String[] args) {
        var tries = new HashMap<String, Integer>();
        var listener = new ContainerProperties(args[2], args[3]);
        listener.setMessageListener((MessageListener<String, String>) record -> {
            if (tries.merge(record.value(), 1, Integer::sum) <= Integer.parseInt(record.value().replace("fails ", ""))) {
                throw new IllegalStateException("the bank is down");
            }
            System.out.println("charged: " + record.value());
        });

        Map<String, Object> producer = Map.of("bootstrap.servers", args[0]);
        Map<String, Object> consumer = Map.of(
            "bootstrap.servers", args[0], "group.id", args[1],
            "auto.offset.reset", "earliest", "isolation.level", "read_committed");
        var template = new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(producer, new StringSerializer(), new StringSerializer()));
        var container = new KafkaMessageListenerContainer<>(
            new DefaultKafkaConsumerFactory<>(consumer, new StringDeserializer(), new StringDeserializer()), listener);
        container.setCommonErrorHandler(new Retries().errorHandler(template));
        container.start();
    }
}
