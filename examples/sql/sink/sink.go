package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
)

const schema = `
CREATE TABLE IF NOT EXISTS orders (item TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS offsets (topic TEXT, part INTEGER, owner INTEGER, next INTEGER, PRIMARY KEY (topic, part))`

type order struct{ Item string }

func sink(ctx context.Context, client *ottla.Client, db *sql.DB) error {
	s := store{db}
	c, err := consumer.New(client, consumer.Config{Group: "sink", Topics: []string{"orders"}, Offsets: s, MirrorOffsets: true})
	if err != nil {
		return err
	}
	limits := consumer.BatchLimits{Size: 500, Wait: 20 * time.Millisecond, AcrossPartitions: true}
	return errors.Join(c.RunBatch(ctx, limits, consumer.JSONBatch(s.insert)), c.Close(context.Background()))
}

type (
	store   struct{ db *sql.DB }
	offsets = map[metadata.TopicPartition]ottla.Offset
)

// insert writes a batch's rows and offsets together.
func (s store) insert(ctx context.Context, messages []consumer.Message, orders []order) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		before := map[metadata.TopicPartition]int64{}
		after := offsets{}
		for _, m := range messages {
			after[m.TopicPartition()] = m.Next()
		}
		for tp, next := range after {
			stored, err := advance(ctx, tx, tp, next.Offset)
			if err != nil {
				return err
			}
			before[tp] = stored
		}
		for i, m := range messages {
			if m.Offset < before[m.TopicPartition()] {
				continue // An earlier attempt was committed, although it reported an error.
			}
			if _, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES (?)`, orders[i].Item); err != nil {
				return err
			}
		}
		return nil
	})
}

var errNotOwner = errors.New("another member has taken the partition")

// advance moves a partition's offset forward, if this member still owns it, and returns what it was.
func advance(ctx context.Context, tx *sql.Tx, tp metadata.TopicPartition, next int64) (stored int64, err error) {
	err = tx.QueryRowContext(ctx, `SELECT coalesce(next, 0) FROM offsets WHERE topic = ? AND part = ? AND owner = ?`,
		tp.Topic, tp.Partition, consumer.Ownership(ctx, tp)).Scan(&stored)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, errNotOwner
	} else if err != nil {
		return 0, err
	}
	_, err = tx.ExecContext(ctx, `UPDATE offsets SET next = ? WHERE topic = ? AND part = ?`, max(stored, next), tp.Topic, tp.Partition)
	return stored, err
}

// Load takes the partitions over, so that their last owner can write no more.
func (s store) Load(ctx context.Context, partitions []metadata.TopicPartition) (offsets, error) {
	found := offsets{}
	return found, s.transact(ctx, func(tx *sql.Tx) error {
		for _, tp := range partitions {
			var next sql.NullInt64
			err := tx.QueryRowContext(ctx, `INSERT INTO offsets VALUES (?1, ?2, ?3, NULL)
				ON CONFLICT DO UPDATE SET owner = coalesce(nullif(?3, 0), owner) RETURNING next`,
				tp.Topic, tp.Partition, consumer.Ownership(ctx, tp)).Scan(&next)
			if err != nil {
				return err
			}
			if next.Valid {
				found[tp] = ottla.Offset{Offset: next.Int64}
			}
		}
		return nil
	})
}

// Save stores what no batch tells of, such as a starting position.
func (s store) Save(ctx context.Context, positions offsets) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		for tp, next := range positions {
			if _, err := advance(ctx, tx, tp, next.Offset); err != nil {
				return err
			}
		}
		return nil
	})
}

// transact takes any error of the database for an outage, which the consumer waits out.
func (s store) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return consumer.Outage(err)
	}
	defer func() { _ = tx.Rollback() }() // After a commit it does nothing.
	err = work(tx)
	if err == nil {
		err = tx.Commit()
	}
	if err == nil || errors.Is(err, errNotOwner) {
		return err
	}
	return consumer.Outage(err)
}
