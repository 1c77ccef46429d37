package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("growth", "the calls and commands that move data, on a usual input and on ten times as much", benchGrowth)
}

// A growthStep is one call or command. The steps run in order on one broker, and later ones use what earlier ones left.
type growthStep struct {
	name  string
	items int
	run   func() error
}

func benchGrowth(ctx context.Context, e *env) error {
	var steps []growthStep
	took := map[string][2][]time.Duration{}
	for range e.size(e.rounds, 1) {
		for i, scale := range []int{e.size(100, 1), e.size(1000, 2)} {
			round := &env{}
			g, err := newGrowth(ctx, e, round, scale)
			if err == nil {
				steps = slices.Concat(g.recordCalls(), g.recordCommands(), g.adminSteps(), g.testCalls(round))
			}
			for next := 0; err == nil && next < len(steps); next++ {
				step := steps[next]
				var spent cost
				spent, err = measure(step.run)
				if err != nil {
					err = fmt.Errorf("%s: %w", step.name, err)
				}
				times := took[step.name]
				times[i] = append(times[i], spent.wall)
				took[step.name] = times
			}
			round.close()
			if err != nil {
				return err
			}
		}
	}
	rows := []string{"call\tlarger input\tusual, ms\tlarger, ms\tµs an item\tgrowth"}
	for _, step := range steps {
		usual, larger := median(took[step.name][0]).Seconds(), median(took[step.name][1]).Seconds()
		rows = append(rows, fmt.Sprintf("%s\t%d\t%.0f\t%.0f\t%.1f\t%.1fx", step.name, step.items, usual*1e3, larger*1e3, larger*1e6/float64(step.items), larger/usual))
	}
	e.table(rows...)
	return nil
}

// growth is a fresh broker, and inputs of one size.
type growth struct {
	ctx     context.Context
	binary  string
	data    string
	addrs   []string
	client  *ottla.Client
	scale   int // This is the number of topics and of groups.
	records []ottla.Record
	printed bytes.Buffer // This is the output of the last command.
}

func newGrowth(ctx context.Context, e, round *env, scale int) (g *growth, err error) {
	g = &growth{ctx: ctx, scale: scale, records: randomRecords("in", 200*scale)}
	g.binary, err = e.ottlaBinary(ctx)
	if err != nil {
		return nil, err
	}
	g.data, err = round.tempDir()
	if err != nil {
		return nil, err
	}
	c, err := e.startOttla(ctx, "--data", g.data)
	if err != nil {
		return nil, err
	}
	round.cleanup(c.close)
	g.addrs = c.addrs
	g.client, err = ottla.Connect(ctx, ottla.Config{Brokers: c.addrs, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	round.cleanup(func() { _ = g.client.Close() })
	return g, g.command("", "topics", "create", "in", "out", "copy", "lines", "dead", "--partitions", "6")
}

// read has use read the topic "in" to its end, and checks that it counted every record.
func (g *growth) read(cfg consumer.Config, use func(c *consumer.Consumer, count *int) error) func() error {
	return func() error {
		cfg.Topics, cfg.Stop = []string{"in"}, consumer.Latest()
		cfg.Concurrency = 1
		c, err := consumer.New(g.client, cfg)
		if err != nil {
			return err
		}
		count := 0
		if err := errors.Join(use(c, &count), c.Close(g.ctx)); err != nil || count == len(g.records) {
			return err
		}
		return fmt.Errorf("read %d of %d records", count, len(g.records))
	}
}

func (g *growth) recordCalls() []growthStep {
	n := len(g.records)
	refused := consumer.Permanent(errors.New("refused"))
	return []growthStep{
		{"SendAll", n, func() error {
			p, err := producer.New(g.client, producer.Config{})
			if err != nil {
				return err
			}
			_, err = p.SendAll(g.ctx, g.records...)
			return errors.Join(err, p.Close(g.ctx))
		}},
		{"RunBatch", n, g.read(consumer.Config{Group: "batch"}, func(c *consumer.Consumer, count *int) error {
			return c.RunBatch(g.ctx, consumer.BatchLimits{}, func(_ context.Context, messages []consumer.Message) error {
				*count += len(messages)
				return nil
			})
		})},
		{"RunTransactions, each record copied", n, g.read(consumer.Config{Group: "copy"}, func(c *consumer.Consumer, count *int) error {
			p, err := producer.NewTransactional(g.ctx, g.client, "copy", producer.Config{})
			if err != nil {
				return err
			}
			err = c.RunTransactions(g.ctx, p, func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
				*count++
				return tx.Enqueue(ctx, ottla.Record{Topic: "out", Key: m.Key, Value: m.Value}, nil)
			})
			return errors.Join(err, p.Close(g.ctx))
		})},
		{"Run, every tenth a dead letter", n, g.read(consumer.Config{Group: "picky", Failure: consumer.FailurePolicy{DeadLetterTopic: "dead"}}, func(c *consumer.Consumer, count *int) error {
			return c.Run(g.ctx, func(context.Context, consumer.Message) error {
				*count++
				if *count%10 == 0 {
					return refused
				}
				return nil
			})
		})},
	}
}

// command runs ottla on the broker.
func (g *growth) command(input string, args ...string) error {
	return g.execute(strings.NewReader(input), append(args, "--brokers", strings.Join(g.addrs, ","))...)
}

func (g *growth) execute(input io.Reader, args ...string) error {
	var complaints bytes.Buffer
	g.printed.Reset()
	cmd := exec.CommandContext(g.ctx, g.binary, args...)
	cmd.Stdin = input
	cmd.Stdout, cmd.Stderr = &g.printed, &complaints
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, &complaints)
	}
	return nil
}

// commandStep is a command that must print at least so many lines.
func (g *growth) commandStep(items, lines int, command string) growthStep {
	return growthStep{"ottla " + command, items, func() error {
		err := g.command("", strings.Fields(command)...)
		if got := bytes.Count(g.printed.Bytes(), []byte{'\n'}); err == nil && got < lines {
			return fmt.Errorf("printed %d lines, and not %d", got, lines)
		}
		return err
	}}
}

func (g *growth) recordCommands() []growthStep {
	n := len(g.records)
	lines := strings.Repeat(string(letters(100))+"\n", n)
	return []growthStep{
		{"ottla produce", n, func() error { return g.command(lines, "produce", "lines") }},
		g.commandStep(n, n, "consume lines --to-end"),
		g.commandStep(n, n, "consume lines --to-end --group audit"),
		g.commandStep(n, n, "consume lines --to-end --template {{.Offset}}:{{.Value}}"),
		g.commandStep(n, n, "consume in --to-end --json"),
		{"ottla produce --json", n, func() error { return g.command(g.printed.String(), "produce", "copy", "--json", "--keep-partitions") }},
		g.commandStep(n/10, 1, "replay dead --yes"),
		{"ottla dump --records", n, func() error {
			segments, err := filepath.Glob(filepath.Join(g.data, "*", "lines-*", "*.log"))
			if err != nil {
				return err
			}
			return g.execute(nil, append([]string{"dump", "--records"}, segments...)...)
		}},
	}
}

func (g *growth) adminSteps() []growthStep {
	n, a := g.scale, admin.New(g.client)
	var names []string
	var topics []admin.NewTopic
	var scopes []admin.Scope
	var partitions []metadata.TopicPartition
	zeros := map[metadata.TopicPartition]int64{}
	for i := range n {
		name := fmt.Sprint("many-", i)
		names = append(names, name)
		topics = append(topics, admin.NewTopic{Name: name, Partitions: 1})
		scopes = append(scopes, admin.TopicScope(name))
		partitions = append(partitions, metadata.TopicPartition{Topic: name})
		zeros[partitions[i]] = 0
	}
	return []growthStep{
		{"CreateTopics", n, func() error { return a.CreateTopics(g.ctx, topics...) }},
		{"DescribeTopics", n, func() error { return errorOf(a.DescribeTopics(g.ctx, names...)) }},
		{"DescribeConfigs", n, func() error { return errorOf(a.DescribeConfigs(g.ctx, scopes...)) }},
		{"Offsets", n, func() error { return errorOf(a.Offsets(g.ctx, partitions...)) }},
		{"SetOffsets, one group", n, func() error { return a.SetOffsets(g.ctx, "wide", zeros) }},
		{"SetOffsets, a call for each group", n, func() (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = a.SetOffsets(g.ctx, names[i], map[metadata.TopicPartition]int64{partitions[i]: 0})
			}
			return err
		}},
		{"DescribeGroups", n, func() error { return errorOf(a.DescribeGroups(g.ctx, names...)) }},
		g.commandStep(n, n, "topics"),
		g.commandStep(n, n, "groups"),
		g.commandStep(n, n, "groups describe wide"),
		g.commandStep(n, 1, "groups reset wide --to end --yes"),
		{"DeleteRecords", n, func() error { return a.DeleteRecords(g.ctx, zeros) }},
		{"DeleteGroups", n, func() error { return a.DeleteGroups(g.ctx, names...) }},
		{"DeleteTopics", n, func() error { return a.DeleteTopics(g.ctx, names...) }},
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (g *growth) testCalls(round *env) []growthStep {
	records := g.records[:len(g.records)/2]
	cluster := brokertest.Start(&standIn{env: round}, brokertest.Config{Topics: map[string]int{"in": 6}})
	check := func(read []consumer.Message) error {
		if len(read) != len(records) {
			return fmt.Errorf("read %d of %d records", len(read), len(records))
		}
		return nil
	}
	return []growthStep{
		{"brokertest's Seed", len(records), func() error {
			cluster.Seed(records...)
			return nil
		}},
		{"brokertest's Read", len(records), func() error { return check(cluster.Read("in")) }},
		{"brokertest's WaitForRecords", len(records), func() error { return check(cluster.WaitForRecords("in", len(records))) }},
	}
}
