package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

const schema = `
CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY, topic TEXT NOT NULL, key BLOB, value BLOB, batch TEXT);
CREATE INDEX IF NOT EXISTS outbox_batch ON outbox (batch)`

// name is the relay's transactional id and its group. The group's commit in the
// empty topic of that name holds the id of the last batch that Kafka has.
const name = "outbox-relay"

var progress = metadata.TopicPartition{Topic: name}

func relay(ctx context.Context, client *ottla.Client, db *sql.DB) error {
	// This fences an earlier relay, and settles its last transaction.
	p, err := producer.NewTransactional(ctx, client, name, producer.Config{})
	if err != nil {
		return err
	}
	defer p.Close(context.Background())
	sent, err := lastBatch(ctx, client)
	for err == nil {
		sent, err = relayBatch(ctx, db, p, sent)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// relayBatch moves one batch, unless Kafka has it already, and returns the id of the last that was sent.
func relayBatch(ctx context.Context, db *sql.DB, p *producer.Transactional, sent string) (string, error) {
	batch, records, err := claim(ctx, db)
	if err != nil || len(records) == 0 {
		time.Sleep(50 * time.Millisecond)
		return sent, err
	}
	if batch != sent {
		err := p.Transact(ctx, func(ctx context.Context, tx *producer.Tx) error {
			if _, err := tx.SendAll(ctx, records...); err != nil {
				return err
			}
			return tx.AddOffsets(producer.GroupOffsets{Group: name, Offsets: map[metadata.TopicPartition]ottla.Offset{progress: {Metadata: batch}}})
		})
		if err != nil {
			return sent, err
		}
	}
	_, err = db.ExecContext(ctx, `DELETE FROM outbox WHERE batch = ?`, batch)
	return batch, err
}

// claim returns the batch that a crash has left, or else makes one of the oldest rows.
func claim(ctx context.Context, db *sql.DB) (batch string, records []ottla.Record, err error) {
	_, err = db.ExecContext(ctx, `UPDATE outbox SET batch = ? WHERE id IN (
		SELECT id FROM outbox WHERE NOT EXISTS (SELECT 1 FROM outbox WHERE batch IS NOT NULL) ORDER BY id LIMIT 500)`, rand.Text())
	if err != nil {
		return "", nil, err
	}
	rows, err := db.QueryContext(ctx, `SELECT batch, topic, key, value FROM outbox INDEXED BY outbox_batch WHERE batch IS NOT NULL ORDER BY id`)
	if err != nil {
		return "", nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var r ottla.Record
		if err := rows.Scan(&batch, &r.Topic, &r.Key, &r.Value); err != nil {
			return "", nil, err
		}
		records = append(records, r)
	}
	return batch, records, rows.Err()
}

func lastBatch(ctx context.Context, client *ottla.Client) (string, error) {
	c, err := consumer.New(client, consumer.Config{Group: name, Topics: []string{name}}) // It never reads, and so never joins.
	if err != nil {
		return "", err
	}
	committed, err := c.Committed(ctx, progress)
	return committed[progress].Metadata, errors.Join(err, c.Close(ctx))
}
