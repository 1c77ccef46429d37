package web

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

func TestALetterIsReplayedOnlyAsPreviewed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	p := start(t, setup{})
	p.ask("api/create-topic", `{"name": "t", "partitions": 1}`).is(200)
	p.ask("api/create-topic", `{"name": "dead", "partitions": 1}`).is(200)
	p.ask("api/send", `{"topic": "t", "value": "YQ=="}`).is(200)
	client, err := ottla.Connect(ctx, quietly(ottla.Config{Brokers: p.cfg.Broker.Addrs()}))
	p.must(err)
	defer client.Close()

	// An aborted record and its marker lie before the letter, which is next in line all the same.
	writer, err := producer.NewTransactional(ctx, client, "writer", producer.Config{})
	p.must(err)
	tx, err := writer.Begin(ctx)
	p.must(err)
	_, err = tx.Send(ctx, ottla.Record{Topic: "dead"})
	p.must(errors.Join(err, tx.Abort(ctx), writer.Close(ctx)))
	reader, err := consumer.New(client, consumer.Config{Group: "g", Topics: []string{"t"}, Stop: consumer.Latest(), Failure: consumer.FailurePolicy{DeadLetterTopic: "dead"}})
	p.must(err)
	err = reader.Run(ctx, func(context.Context, consumer.Message) error { return consumer.Permanent(errors.New("declined")) })
	p.must(errors.Join(err, reader.Close(ctx)))
	var letters []row
	for len(letters) == 0 { // The letter can be read once the marker is written.
		letters = decode[pageReply](p.ask("api/records", `{"topic": "dead", "limit": 1}`)).Records
	}
	replay := func(previewed string) answer {
		return p.ask("api/replay", fmt.Sprintf(`{"topic": "dead", "offset": %d, "previewed": %q}`, letters[0].Offset, previewed))
	}
	replay("").is(200, `"progress":"next"`)

	// Two people have seen that preview, and the second must be told of the first.
	replay("next").is(200)
	replay("next").is(409, "nothing was sent")
	if held, err := admin.New(client).Offsets(ctx, metadata.TopicPartition{Topic: "t"}); err != nil || held[metadata.TopicPartition{Topic: "t"}].End != 2 {
		t.Errorf("the topic holds %v (%v), want the record and one replay", held, err)
	}
	replay("passed").is(200)
}
