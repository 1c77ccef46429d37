// Sink copies the topic "orders" into a SQL table exactly once, by keeping its
// offsets in the same database and writing them in the same transaction.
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
	file := flag.String("db", "orders.db", "the SQLite database")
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
	return sink(ctx, client, db)
}
