import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.transaction.Transaction;

/** Writes four transactions of two messages each, and aborts the second and the last. */
public class JavaTransactions {
    public static void main(String[] args) throws Exception {
        PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).enableTransaction(true)
            .operationTimeout(100, TimeUnit.SECONDS).authentication(AuthenticationFactory.token(args[1])).build();
        Producer<byte[]> producer = client.newProducer().topic(args[2]).sendTimeout(0, TimeUnit.SECONDS).create();
        for (int number = 0; number < 4; number++) {
            Transaction transaction = client.newTransaction().withTransactionTimeout(5, TimeUnit.MINUTES).build().get();
            producer.newMessage(transaction).value((number + "a").getBytes()).send();
            producer.newMessage(transaction).value((number + "b").getBytes()).send();
            (number % 2 == 0 ? transaction.commit() : transaction.abort()).get();
        }
        Runtime.getRuntime().halt(0);
    }
}
