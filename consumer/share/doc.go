// Package share works through a topic as a job queue, in a share group (KIP-932).
//
// Any number of workers take records from the same partitions, each about as many as it can
// start. A record is locked to its worker for as long as its handler runs, and there is no order.
//
//	c, err := share.New(client, share.Config{Group: "renderers", Topics: []string{"videos"}, Concurrency: 4})
//	if err != nil {
//		return err
//	}
//	defer c.Close(context.Background())
//	return c.Run(ctx, func(ctx context.Context, m consumer.Message) error {
//		return render(ctx, m.Value)
//	})
//
// Handlers, their typed helpers, the failure policy, errors and the status are those of package
// consumer. The brokers must be Ottla's, or Apache Kafka 4.2 or later.
package share
