import java.util.Map;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.DataStreamWriter;
import org.apache.spark.sql.streaming.Trigger;

/**
 * Kafka to Kafka, with JSON on both sides. SQL reads the view {@code s}, which has COLUMNS.
 *
 * <pre>
 * KafkaJobs relay SERVERS COLUMNS SQL INPUT OUTPUT                  real-time mode, until it is killed
 * KafkaJobs count SERVERS COLUMNS SQL INPUT OUTPUT ROWS DELAY SPARE micro-batches of ROWS; prints the seconds taken
 * </pre>
 *
 * The count has a watermark on {@code ts}, and first warms up by running once into the topic SPARE.
 */
public final class KafkaJobs {
    public static void main(String[] arguments) {
        try {
            boolean isRelay = arguments[0].equals("relay");
            SparkSession spark = Sessions.open(isRelay, false, Runtime.getRuntime().availableProcessors());
            if (isRelay) {
                // No batch ends while it is measured, and no limit splits what arrives together.
                Map<String, String> options =
                        Map.of("kafka.max.poll.records", "50000", "kafka.receive.buffer.bytes", "-1");
                writer(spark, arguments, arguments[5], options)
                        .option("kafka.linger.ms", "0")
                        .option("kafka.batch.size", Integer.toString(256 << 10))
                        .trigger(Trigger.RealTime("1 hour"))
                        .start()
                        .awaitTermination();
            } else {
                count(spark, arguments, arguments[8]);
                Sessions.finish(Map.of("seconds", count(spark, arguments, arguments[5])));
            }
        } catch (Exception problem) {
            problem.printStackTrace();
        }
        Runtime.getRuntime().halt(1);
    }

    private static double count(SparkSession spark, String[] arguments, String output) throws Exception {
        Map<String, String> options = Map.of(
                "maxOffsetsPerTrigger", arguments[6],
                "kafka.max.poll.records", "50000",
                "kafka.max.partition.fetch.bytes", Integer.toString(8 << 20),
                "kafka.receive.buffer.bytes", "-1");
        DataStreamWriter<Row> writer = writer(spark, arguments, output, options).trigger(Trigger.AvailableNow());
        long began = System.nanoTime();
        writer.start().awaitTermination();
        return (System.nanoTime() - began) / 1e9;
    }

    private static DataStreamWriter<Row> writer(
            SparkSession spark, String[] arguments, String output, Map<String, String> readOptions) {
        var rows = spark.readStream()
                .format("kafka")
                .option("kafka.bootstrap.servers", arguments[1])
                .option("subscribe", arguments[4])
                .option("startingOffsets", "earliest")
                .options(readOptions)
                .load()
                .selectExpr("from_json(CAST(value AS STRING), '" + arguments[2] + "') AS record")
                .select("record.*");
        (arguments[0].equals("count") ? rows.withWatermark("ts", arguments[7]) : rows).createOrReplaceTempView("s");
        return spark.sql(arguments[3])
                .selectExpr("to_json(struct(*)) AS value")
                .writeStream()
                .format("kafka")
                .outputMode("update")
                .option("kafka.bootstrap.servers", arguments[1])
                .option("topic", output)
                .option("checkpointLocation", "checkpoint-" + output);
    }
}
