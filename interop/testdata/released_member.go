// This program is a group member that is built with the last release of the SDK.
// It prints the value of each record, and stops cleanly when its standard input ends.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
)

func main() {
	brokers := flag.String("brokers", "", "addresses, separated by commas")
	name := flag.String("group", "", "the group to join")
	topic := flag.String("topic", "", "the topic to read")
	kip848 := flag.Bool("kip848", false, "use the consumer protocol")
	flag.Parse()

	cfg := consumer.Config{Group: *name, Topics: []string{*topic}, Membership: group.Config{HeartbeatInterval: 100 * time.Millisecond}}
	if *kip848 {
		cfg.Membership = group.Config{Protocol: group.Consumer}
	}
	if err := run(strings.Split(*brokers, ","), cfg); err != nil {
		log.Fatal(err)
	}
}

func run(brokers []string, cfg consumer.Config) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := consumer.New(client, cfg)
	if err != nil {
		return err
	}
	err = c.Run(ctx, func(_ context.Context, m consumer.Message) error {
		_, err := fmt.Printf("%s\n", m.Value)
		return err
	})
	return errors.Join(err, c.Close(context.Background()))
}
