import com.sun.net.httpserver.HttpServer;
import io.cloudevents.CloudEvent;
import io.cloudevents.core.builder.CloudEventBuilder;
import io.cloudevents.core.message.Encoding;
import io.cloudevents.core.message.MessageReader;
import io.cloudevents.http.HttpMessageFactory;
import io.cloudevents.jackson.JsonFormat;
import io.cloudevents.kafka.KafkaMessageFactory;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.OffsetDateTime;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

import static java.nio.charset.StandardCharsets.UTF_8;

/** The official Java SDK as a witness: Sdk.java RAW_URL BROKERS TOPIC PORT. `sdks.rs` says what it shows. */
public class Sdk {
    static final HttpClient CLIENT = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    static final List<CloudEvent> EVENTS = List.of(
            event("1").withData("application/json", "{\"total\":42}".getBytes(UTF_8))
                    .withExtension("partitionkey", "alice").withSubject("orders/a+b=c").build(),
            event("2").withData("application/octet-stream", URI.create("https://example.com/s#v1"), new byte[] {-1, 0, 13, 10})
                    .build(),
            event("3").withExtension("region", "eu").build());

    public static void main(String[] arguments) throws Exception {
        String topic = arguments[2];
        Map<String, Object> brokers = Map.of("bootstrap.servers", arguments[1]);
        var pushed = new LinkedBlockingQueue<MessageReader>();
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[3])), 0);
        server.createContext("/", call -> {
            var message = HttpMessageFactory.createReaderFromMultimap(call.getRequestHeaders(), call.getRequestBody().readAllBytes());
            call.sendResponseHeaders(204, -1);
            call.close();
            pushed.add(message);
        });
        server.start();
        try {
            write(URI.create(arguments[0]), brokers, topic);
            readFromKafka(brokers, topic);
            for (int at = 0; at < 4 * EVENTS.size(); at++) {
                var message = pushed.take();
                same(message.getEncoding(), at % 2 == 0 ? Encoding.BINARY : Encoding.STRUCTURED);
                same(whole(message.toEvent()), whole(EVENTS.get(at / 2 % EVENTS.size())));
            }
            var made = pushed.take().toEvent();
            same(List.of(made.getType(), made.getId(), new String(made.getData().toBytes(), UTF_8)), List.of("postern.record", "0-12", "text"));
            System.out.println(4 * EVENTS.size() + " events and one plain record");
        } finally {
            server.stop(0);
        }
    }

    static io.cloudevents.core.v1.CloudEventBuilder event(String id) {
        return CloudEventBuilder.v1().withId(id).withSource(URI.create("/shop")).withType("paid")
                .withTime(OffsetDateTime.parse("2027-01-31T09:30:00.5Z"));
    }

    static void write(URI url, Map<String, Object> brokers, String topic) throws Exception {
        for (var event : EVENTS) {
            post(url, event, Encoding.BINARY);
            post(url, event, Encoding.STRUCTURED);
        }
        try (var producer = new KafkaProducer<>(brokers, new StringSerializer(), new ByteArraySerializer())) {
            for (var event : EVENTS) {
                var key = (String) event.getExtension("partitionkey");
                producer.send(KafkaMessageFactory.createWriter(topic, key).writeBinary(event)).get();
                producer.send(KafkaMessageFactory.createWriter(topic, key).writeStructured(event, new JsonFormat())).get();
            }
            producer.send(new ProducerRecord<>(topic, "text".getBytes(UTF_8))).get();
        }
    }

    static void post(URI url, CloudEvent event, Encoding encoding) throws Exception {
        var request = HttpRequest.newBuilder(url);
        var writer = HttpMessageFactory.createWriter(request::header,
                body -> request.POST(HttpRequest.BodyPublishers.ofByteArray(body == null ? new byte[0] : body)));
        if (encoding == Encoding.BINARY) {
            writer.writeBinary(event);
        } else {
            writer.writeStructured(event, new JsonFormat());
        }
        var answer = CLIENT.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (answer.statusCode() != 200) {
            throw new AssertionError(answer.body());
        }
    }

    /** Those that the gateway wrote, which come first. */
    static void readFromKafka(Map<String, Object> brokers, String topic) {
        try (var consumer = new KafkaConsumer<>(brokers, new StringDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            consumer.seek(new TopicPartition(topic, 0), 0);
            for (int at = 0; at < 2 * EVENTS.size(); ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    if (at < 2 * EVENTS.size()) {
                        var sent = EVENTS.get(at++ / 2);
                        same(whole(KafkaMessageFactory.createReader(record).toEvent()), whole(sent));
                        same(record.key(), sent.getExtension("partitionkey"));
                    }
                }
            }
        }
    }

    /** The SDK's own `equals` tells data that was parsed as JSON from the same bytes. */
    static Map<String, Object> whole(CloudEvent event) {
        var parts = new TreeMap<String, Object>();
        for (String name : event.getAttributeNames()) {
            parts.put(name, event.getAttribute(name));
        }
        for (String name : event.getExtensionNames()) {
            parts.put(name, event.getExtension(name));
        }
        parts.put("data", event.getData() == null ? null : Arrays.toString(event.getData().toBytes()));
        return parts;
    }

    static void same(Object got, Object expected) {
        if (!Objects.equals(got, expected)) {
            throw new AssertionError(got + " is not " + expected);
        }
    }
}
