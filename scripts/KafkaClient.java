import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.serialization.*;

/**
 * Kafka's own Java client, for the tests and benchmarks that need a client other than evenkeel's.
 *
 * <pre>java -cp 'target/kafka/lib-VERSION/*' scripts/KafkaClient.java HOST:PORT</pre>
 *
 * It reads one command on each line, with tabs between the words and \N for null. It answers with any
 * number of lines, and then "ok", or "error" and the cause. {@link #run} lists the commands.
 */
public class KafkaClient {
    private static final String NULL = "\\N";

    private final String servers;
    private final Admin admin;
    private final PrintStream out = new PrintStream(new BufferedOutputStream(System.out), false, UTF_8);
    private final AtomicReference<Exception> failure = new AtomicReference<>();
    private Producer<String, String> producer;

    private KafkaClient(String servers) {
        this.servers = servers;
        this.admin = Admin.create(settings(List.of()));
    }

    public static void main(String[] arguments) throws IOException {
        KafkaClient client = new KafkaClient(arguments[0]);
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            try {
                client.run(Arrays.asList(line.split("\t", -1)));
                client.out.println("ok");
            } catch (Exception error) {
                client.out.println("error " + error);
            }
            client.out.flush();
        }
        System.exit(0);
    }

    private void run(List<String> words) throws Exception {
        List<String> rest = words.subList(Math.min(2, words.size()), words.size());
        String topic = words.size() > 1 ? words.get(1) : null;
        switch (words.get(0)) {
            // create TOPIC PARTITIONS CONFIG=VALUE...
            case "create" -> create(topic, Integer.parseInt(rest.get(0)), rest.subList(1, rest.size()));
            // delete TOPIC
            case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
            // grow TOPIC PARTITIONS
            case "grow" -> admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(Integer.parseInt(rest.get(0))))).all().get();
            // trim TOPIC OFFSET: removes the messages before it from partition 0.
            case "trim" -> admin.deleteRecords(
                    Map.of(new TopicPartition(topic, 0), RecordsToDelete.beforeOffset(Long.parseLong(rest.get(0))))).all().get();
            // move TOPIC: makes another replica the leader of each partition.
            case "move" -> move(topic);
            // replicas TOPIC: how many replicas are in sync, for each partition.
            case "replicas" -> partitions(topic).forEach(partition -> out.println(partition.isr().size()));
            // offsets GROUP: what the group has committed, partition by partition.
            case "offsets" -> admin.listConsumerGroupOffsets(words.get(1)).partitionsToOffsetAndMetadata().get().entrySet().stream()
                    .sorted(Comparator.comparing(entry -> entry.getKey().partition()))
                    .forEach(entry -> out.println(entry.getValue().offset()));
            // rewind GROUP TOPIC OFFSET: sets the group's offset in partition 0.
            case "rewind" -> admin.alterConsumerGroupOffsets(words.get(1),
                    Map.of(new TopicPartition(rest.get(0), 0), new OffsetAndMetadata(Long.parseLong(rest.get(1))))).all().get();
            // producer PROPERTY=VALUE...: replaces the producer that the next commands use.
            case "producer" -> replaceProducer(settings(words.subList(1, words.size())));
            // send TOPIC PARTITION KEY VALUE TIMESTAMP HEADER=VALUE...
            case "send" -> send(topic, rest);
            // fill TOPIC PARTITION,... FILE: sends the lines of a file to each partition in turn.
            case "fill" -> fill(topic, rest.get(0).split(","), Path.of(rest.get(1)));
            case "flush" -> flush();
            case "begin" -> producer.beginTransaction();
            case "commit" -> producer.commitTransaction();
            case "abort" -> {
                flush();
                producer.abortTransaction();
            }
            // consume TOPIC: each committed message, in the words of "send" after its topic.
            case "consume" -> consume(topic);
            // echo FROM TO COUNT: sends 1,000 messages a second, and gives the microseconds until each is in TO.
            case "echo" -> echo(topic, rest.get(0), Integer.parseInt(rest.get(1)));
            default -> throw new IllegalArgumentException(words.get(0));
        }
    }

    private static Map<String, String> pairs(List<String> words) {
        Map<String, String> pairs = new LinkedHashMap<>();
        words.forEach(word -> pairs.put(word.split("=", 2)[0], word.split("=", 2)[1]));
        return pairs;
    }

    private Map<String, Object> settings(List<String> words) {
        Map<String, Object> settings = new HashMap<>(pairs(words));
        settings.put("bootstrap.servers", servers);
        return settings;
    }

    private static String nullable(String word) {
        return word.equals(NULL) ? null : word;
    }

    /** Returns once every partition has a leader that serves it. */
    private void create(String topic, int partitions, List<String> configs) throws Exception {
        NewTopic created = new NewTopic(topic, Optional.of(partitions), Optional.empty()).configs(pairs(configs));
        admin.createTopics(List.of(created)).all().get();
        try (Consumer<String, String> consumer = consumer()) {
            while (consumer.partitionsFor(topic).size() < partitions) {
                Thread.sleep(10);
            }
            consumer.endOffsets(assign(consumer, topic));
        }
    }

    private List<TopicPartitionInfo> partitions(String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
    }

    private void move(String topic) throws Exception {
        Map<TopicPartition, Optional<NewPartitionReassignment>> orders = new HashMap<>();
        for (TopicPartitionInfo partition : partitions(topic)) {
            List<Integer> replicas = new ArrayList<>(partition.replicas().stream().map(Node::id).toList());
            Collections.rotate(replicas, -1 - replicas.indexOf(partition.leader().id()));
            orders.put(new TopicPartition(topic, partition.partition()), Optional.of(new NewPartitionReassignment(replicas)));
        }
        admin.alterPartitionReassignments(orders).all().get();
        admin.electLeaders(ElectionType.PREFERRED, orders.keySet()).all().get();
    }

    private void replaceProducer(Map<String, Object> settings) {
        if (producer != null) {
            producer.close();
        }
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        if (settings.containsKey("transactional.id")) {
            producer.initTransactions();
        }
    }

    private void send(String topic, List<String> words) {
        Integer partition = words.get(0).equals(NULL) ? null : Integer.valueOf(words.get(0));
        Long timestamp = words.get(3).equals(NULL) ? null : Long.valueOf(words.get(3));
        var record = new ProducerRecord<>(topic, partition, timestamp, nullable(words.get(1)), nullable(words.get(2)));
        pairs(words.subList(4, words.size()))
                .forEach((name, value) -> record.headers().add(name, value.equals(NULL) ? null : value.getBytes(UTF_8)));
        send(record);
    }

    private void send(ProducerRecord<String, String> record) {
        producer.send(record, (metadata, error) -> failure.compareAndSet(null, error));
    }

    private void fill(String topic, String[] partitions, Path file) throws IOException {
        try (BufferedReader lines = Files.newBufferedReader(file)) {
            int turn = 0;
            for (String line; (line = lines.readLine()) != null; turn++) {
                send(new ProducerRecord<>(topic, Integer.valueOf(partitions[turn % partitions.length]), null, line));
            }
        }
    }

    private void flush() throws Exception {
        producer.flush();
        Exception error = failure.getAndSet(null);
        if (error != null) {
            throw error;
        }
    }

    private Consumer<String, String> consumer() {
        var words = List.of("isolation.level=read_committed", "auto.offset.reset=earliest", "fetch.max.wait.ms=20",
                "allow.auto.create.topics=false", "retry.backoff.ms=10");
        return new KafkaConsumer<>(settings(words), new StringDeserializer(), new StringDeserializer());
    }

    private static List<TopicPartition> assign(Consumer<String, String> consumer, String topic) {
        var partitions = consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList();
        consumer.assign(partitions);
        return partitions;
    }

    private void consume(String topic) throws Exception {
        try (Consumer<String, String> consumer = consumer()) {
            var ends = consumer.endOffsets(assign(consumer, topic));
            List<ConsumerRecord<String, String>> records = new ArrayList<>();
            while (ends.entrySet().stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue())) {
                consumer.poll(Duration.ofMillis(20)).forEach(records::add);
            }
            records.sort(Comparator.comparing(ConsumerRecord::partition));
            for (var record : records) {
                out.print(record.partition() + "\t" + Objects.toString(record.key(), NULL) + "\t"
                        + Objects.toString(record.value(), NULL) + "\t" + record.timestamp());
                record.headers().forEach(header ->
                        out.print("\t" + header.key() + "=" + (header.value() == null ? NULL : new String(header.value(), UTF_8))));
                out.println();
            }
        }
    }

    private void echo(String from, String to, int count) throws Exception {
        try (Consumer<String, String> consumer = consumer()) {
            consumer.endOffsets(assign(consumer, to)).forEach(consumer::seek);
            Thread sender = new Thread(() -> {
                long start = System.nanoTime();
                for (int sent = 0; sent < count; sent++) {
                    LockSupport.parkNanos(start + sent * 1_000_000L - System.nanoTime());
                    send(new ProducerRecord<>(from, Long.toString(System.nanoTime())));
                }
            });
            sender.start();
            for (int received = 0; received < count; ) {
                var records = consumer.poll(Duration.ofSeconds(30));
                if (records.isEmpty()) {
                    throw new IllegalStateException("only " + received + " messages came back");
                }
                long now = System.nanoTime();
                records.forEach(record -> out.println((now - Long.parseLong(record.value())) / 1000));
                received += records.count();
            }
            sender.join();
        }
    }
}
