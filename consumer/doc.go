// Package consumer reads records from Kafka, alone or as a member of a group.
//
// Most services need only [Consumer.Run], which calls a handler for each record,
// concurrently if asked but in order for each key, and commits only finished work:
//
//	c, err := consumer.New(client, consumer.Config{Group: "billing", Topics: []string{"orders"}, Concurrency: 16})
//	if err != nil {
//		return err
//	}
//	defer c.Close(context.Background())
//	return c.Run(ctx, func(ctx context.Context, m consumer.Message) error {
//		return bill(ctx, m.Value)
//	})
//
// [Consumer.Poll] and [Consumer.Commit] are for those who want their own loop.
// [Consumer.RunTransactions] is Run for results that go back to Kafka exactly once.
package consumer
