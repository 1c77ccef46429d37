// Outbox relays the rows of a SQL table to Kafka, exactly once and in order.
// A service inserts a row there in the same transaction as its own change.
package main

import (
	"context"
	"database/sql"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	_ "modernc.org/sqlite"

	"github.com/ottla/ottla"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "Kafka's addresses")
	file := flag.String("db", "shop.db", "the SQLite database")
	flag.Parse()
	if err := run(*brokers, *file); err != nil {
		log.Fatal(err)
	}
}

func run(brokers, file string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	db, err := sql.Open("sqlite", file+"?_txlock=immediate&_pragma=busy_timeout(10000)")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return err
	}
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{brokers}})
	if err != nil {
		return err
	}
	defer client.Close()
	return relay(ctx, client, db)
}
