package main

import (
	"context"
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/ottla/ottla/compress"
)

func init() {
	register("client", "what a record costs the client, beside the other Go clients", benchClients)
}

// A contender is a client with its best settings. Its functions cover everything
// from connecting to closing; one that is nil is a job that it takes no part in.
type contender struct {
	name string
	// slow contenders get a quarter of the records in a stream, to bound the time.
	slow bool
	// narrow contenders do not read thousands of partitions.
	narrow  bool
	produce func(context.Context, *workload) error
	// consume reads the workload's records in a group, and commits.
	consume func(context.Context, *workload, *tally) error
	// dial returns a producer that does not linger, and waits for each record.
	dial func(context.Context, *workload) (sender, error)
	// listen is consume as a service would have it for the least delay: it commits on a timer.
	listen func(context.Context, *workload, *tally) error
}

type sender struct {
	send  func(key, value []byte) error
	close func()
}

func contenders() []contender {
	return slices.Concat(ottlaContenders(), franzContenders(), []contender{saramaContender(), kafkaGoContender()},
		confluentContenders(), []contender{floorContender()})
}

// A race is one workload for every contender.
type race struct {
	name    string
	records int
	tls     bool
	adjust  func(*workload)
	round   func(*heat, context.Context) error
}

func races() []race {
	json := jsonOrders()
	documents := func(codec compress.Codec, records int) race {
		return race{"1 KiB JSON, " + codec.String(), records, false, func(w *workload) { w.values, w.codec = json, codec }, (*heat).stream}
	}
	return []race{
		{"small", 3_000_000, false, func(*workload) {}, (*heat).stream},
		{"small, 2 headers", 1_000_000, false, func(w *workload) { w.headers = sampleHeaders() }, (*heat).stream},
		{"small, TLS", 1_000_000, true, func(*workload) {}, (*heat).stream},
		{"small, 5,000 partitions", 1_000_000, false, func(w *workload) { w.partitions = 5000 }, (*heat).stream},
		documents(compress.LZ4, 300_000),
		documents(compress.Snappy, 200_000),
		documents(compress.Zstd, 100_000),
		documents(compress.Gzip, 40_000),
		{"64 goroutines", 64 * 500, false, func(*workload) {}, (*heat).crowd},
		{"latency", 2000, false, func(w *workload) { w.partitions = 1 }, (*heat).latency},
	}
}

func benchClients(ctx context.Context, e *env) error {
	chosen, start := slices.DeleteFunc(races(), func(r race) bool { return !e.wants(r.name) }), e.startCluster
	if slices.ContainsFunc(chosen, func(r race) bool { return r.tls }) {
		start = e.startClusterWithTLS
	}
	c, err := start(ctx)
	if err != nil {
		return err
	}
	rounds := e.size(e.rounds, 1)
	e.printf("On %s. Small is a key of %d bytes and a value of %d. Medians of %d rounds, with half their range.\n",
		c.name, costKeySize, costValueSize, rounds)
	for _, r := range chosen {
		h := &heat{race: r.name, cluster: c, workload: newWorkload(c.addrs, e.size(r.records, min(r.records/100, 640))), results: results{}}
		r.adjust(&h.workload)
		if r.tls {
			h.addrs = c.tlsAddrs
			h.tls = c.tls
			h.caFile = c.caFile
		}
		h.partitions = e.size(h.partitions, min(h.partitions, 20))
		if e.kafka && h.partitions > 1000 {
			e.printf("\n%s: left out, as Kafka can take over a minute to serve each new topic of that size\n", r.name)
			continue
		}
		h.field = slices.DeleteFunc(contenders(), func(who contender) bool { return !e.wantsClient(who.name) })
		if err := h.run(ctx, r, rounds, !e.quick && h.partitions <= costPartitions); err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		e.printf("\n%s: %d records\n", r.name, h.count)
		h.results.print(e)
	}
	return nil
}

// heat is a race under way.
type heat struct {
	workload
	race    string
	cluster *cluster
	field   []contender
	results results
	byRate  bool // Contenders are compared by their rate, and not by their CPU time.
}

func (h *heat) run(ctx context.Context, r race, rounds int, warmUp bool) error {
	if warmUp {
		trial := *h
		trial.count, trial.results = h.count/4, results{}
		if err := r.round(&trial, ctx); err != nil {
			return err
		}
	}
	for range rounds {
		if err := r.round(h, ctx); err != nil {
			return err
		}
		h.field = append(h.field[1:], h.field[0]) // nobody always goes first
	}
	return nil
}

// stream has each contender write to a topic. Then all read another, so that
// they decode the same batches: franz-go's, lest Ottla's own flatter it.
func (h *heat) stream(ctx context.Context) error {
	for _, slow := range []bool{false, true} {
		part := *h
		part.field = slices.DeleteFunc(slices.Clone(h.field), func(who contender) bool { return who.slow != slow })
		if slow {
			part.count /= 4
		}
		if len(part.field) == 0 {
			continue
		}
		for _, job := range []func(context.Context, *workload) error{part.writeAll, part.readAll} {
			if err := part.inNewTopic(ctx, &part.workload, func() error { return job(ctx, &part.workload) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *heat) writeAll(ctx context.Context, w *workload) error {
	for _, who := range h.field {
		if who.produce == nil {
			continue
		}
		if err := h.fill(ctx, "produce", who, w, who.produce); err != nil {
			return err
		}
	}
	return nil
}

func (h *heat) readAll(ctx context.Context, w *workload) error {
	if err := produceWithFranz(ctx, w); err != nil {
		return err
	}
	for _, who := range h.field {
		if who.consume == nil || who.narrow && w.partitions > costPartitions {
			continue
		}
		var seen tally
		w.group = h.cluster.newName()
		if err := h.measure(ctx, "consume", who, func(ctx context.Context) error { return who.consume(ctx, w, &seen) }); err != nil {
			return err
		}
		if err := w.check(seen); err != nil {
			return fmt.Errorf("%s: %w", who.name, err)
		}
	}
	return nil
}

func (h *heat) inNewTopic(ctx context.Context, w *workload, use func() error) (err error) {
	w.topic, err = h.cluster.topic(ctx, w.partitions)
	if err != nil {
		return err
	}
	if err := use(); err != nil {
		return err
	}
	return h.cluster.deleteTopic(ctx, w.topic)
}

// fill measures the writing of the workload, and checks that the topic has grown by just that.
func (h *heat) fill(ctx context.Context, job string, who contender, w *workload, write func(context.Context, *workload) error) error {
	if who.name == floorName && w.partitions > costPartitions {
		return nil // its few large batches are no floor for that
	}
	before, err := h.cluster.countRecords(ctx, w.topic)
	if err != nil {
		return err
	}
	if err := h.measure(ctx, job, who, func(ctx context.Context) error { return write(ctx, w) }); err != nil {
		return err
	}
	if after, err := h.cluster.countRecords(ctx, w.topic); err != nil || after-before != w.count {
		return fmt.Errorf("%s stored %d of %d records (error: %w)", who.name, after-before, w.count, err)
	}
	return nil
}

// measure labels the work, so `go tool pprof -tagfocus` can pick one race, job and client.
func (h *heat) measure(ctx context.Context, job string, who contender, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute) // a lost record would hang a consumer
	defer cancel()
	var spent cost
	var err error
	pprof.Do(ctx, pprof.Labels("job", strings.ReplaceAll(h.race+"/"+job+"/"+who.name, ",", "")), func(ctx context.Context) {
		spent, err = measure(func() error { return work(ctx) })
	})
	if err != nil {
		return fmt.Errorf("%s, %s: %w", who.name, job, err)
	}
	count := float64(h.count)
	round := figures{
		{"CPU ns/record", float64(spent.cpu) / count},
		{"allocations/record", float64(spent.allocations) / count},
		{"records/s", count / spent.wall.Seconds()},
	}
	if h.byRate {
		slices.Reverse(round)
	}
	h.results.add(job, who.name, round)
	return nil
}
