package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime/pprof"
	"time"
)

func init() {
	register("client", "what a record costs the client, beside franz-go", benchClientCost)
}

// Both clients get acks=all, idempotence, no compression and these.
const (
	costPartitions = 6
	costKeySize    = 16
	costValueSize  = 100
	costLinger     = 5 * time.Millisecond
)

// workload is one stream of records, and the place it goes to or comes from.
type workload struct {
	addrs        []string
	topic, group string
	count        int
	headers      bool
	keys, value  []byte
}

const costKeyCount = 1 << 12

func newWorkload(addrs []string, count int) workload {
	w := workload{addrs: addrs, count: count, value: make([]byte, costValueSize)}
	for i := range costKeyCount {
		w.keys = fmt.Appendf(w.keys, "customer%0*d", costKeySize-len("customer"), i)
	}
	for i := range w.value {
		w.value[i] = byte('a' + i%26)
	}
	return w
}

func (w *workload) key(i int) []byte {
	start := i % costKeyCount * costKeySize
	return w.keys[start : start+costKeySize]
}

// tally sums what a consumer saw, cheaply enough not to be what is measured.
type tally struct {
	records int
	sum     uint64
}

func (t *tally) add(key, value []byte, headers int) {
	t.records++
	t.sum += binary.BigEndian.Uint64(key[costKeySize-8:]) + uint64(len(value)) + uint64(value[0]) + uint64(headers)
}

func (w *workload) expected() tally {
	var t tally
	headers := 0
	if w.headers {
		headers = len(sampleHeaders())
	}
	for i := range w.count {
		t.add(w.key(i), w.value, headers)
	}
	return t
}

// A contender's functions time everything from connecting to closing.
type contender struct {
	name    string
	produce func(context.Context, *workload) error
	poll    func(context.Context, *workload, *tally) error
	handle  func(context.Context, *workload, *tally) error // a handler call per record
}

// costs holds a cost for each round, by job and then by contender.
type costs map[string]map[string][]cost

const (
	jobProduce = "produce"
	jobPoll    = "consume, Poll"
	jobRun     = "consume, Run"
	withHeader = ", 2 headers"
)

func benchClientCost(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	w, rounds := newWorkload(c.addrs, e.size(2_000_000, 20_000)), e.size(5, 1)
	e.printf("%d records of %d+%d bytes on %d partitions of %s; medians of %d rounds\n\n",
		w.count, costKeySize, costValueSize, costPartitions, c.name, rounds)
	contenders := []contender{ottlaContender(), franzContender()}
	warmUp := w
	warmUp.count /= 4
	if err := costRound(ctx, c, warmUp, contenders, costs{}); err != nil {
		return err
	}
	results := costs{}
	for range rounds {
		for _, w.headers = range []bool{false, true} {
			if err := costRound(ctx, c, w, contenders, results); err != nil {
				return err
			}
		}
		contenders[0], contenders[1] = contenders[1], contenders[0] // neither always goes first
	}
	printCosts(e, results, w.count)
	return nil
}

// costRound has each contender fill a topic. Then all read the one that Ottla
// wrote, so that they decode the same batches.
func costRound(ctx context.Context, c *cluster, w workload, contenders []contender, results costs) error {
	topics := map[string]string{}
	for _, who := range contenders {
		var err error
		if w.topic, err = c.topic(ctx, costPartitions); err != nil {
			return err
		}
		topics[who.name] = w.topic
		if err := results.measure(ctx, jobProduce, who, &w, func(ctx context.Context) error { return who.produce(ctx, &w) }); err != nil {
			return err
		}
		if stored, err := c.countRecords(ctx, w.topic); err != nil || stored != w.count {
			return fmt.Errorf("%s stored %d of %d records (error: %w)", who.name, stored, w.count, err)
		}
	}
	w.topic = topics[ottlaName]
	for _, who := range contenders {
		for job, consume := range map[string]func(context.Context, *workload, *tally) error{jobPoll: who.poll, jobRun: who.handle} {
			if consume == nil {
				continue
			}
			var seen tally
			w.group = c.newName()
			if err := results.measure(ctx, job, who, &w, func(ctx context.Context) error { return consume(ctx, &w, &seen) }); err != nil {
				return err
			}
			if want := w.expected(); seen != want {
				return fmt.Errorf("%s, %s: saw %+v, want %+v", who.name, job, seen, want)
			}
		}
	}
	for _, topic := range topics {
		if err := c.deleteTopic(ctx, topic); err != nil {
			return err
		}
	}
	return nil
}

// measure labels the work, so `go tool pprof -tagfocus` can pick one job and client.
func (results costs) measure(ctx context.Context, job string, who contender, w *workload, work func(context.Context) error) error {
	if w.headers {
		job += withHeader
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute) // a lost record would hang a consumer
	defer cancel()
	var spent cost
	var err error
	pprof.Do(ctx, pprof.Labels("client", who.name, "job", job), func(ctx context.Context) {
		spent, err = measure(func() error { return work(ctx) })
	})
	if err != nil {
		return fmt.Errorf("%s, %s: %w", who.name, job, err)
	}
	if results[job] == nil {
		results[job] = map[string][]cost{}
	}
	results[job][who.name] = append(results[job][who.name], spent)
	return nil
}

func printCosts(e *env, results costs, count int) {
	rows := []string{"job\tclient\tCPU ns/record\tallocations/record\trecords/s\tfranz-go's CPU / ours"}
	perRecord := func(rounds []cost, of func(cost) float64) float64 {
		var values []float64
		for _, round := range rounds {
			values = append(values, of(round)/float64(count))
		}
		return median(values)
	}
	cpu := func(c cost) float64 { return float64(c.cpu) }
	row := func(job, name, ratio string) {
		rounds := results[job][name]
		rows = append(rows, fmt.Sprintf("%s\t%s\t%.0f\t%.4f\t%.0f\t%s", job, name, perRecord(rounds, cpu),
			perRecord(rounds, func(c cost) float64 { return float64(c.allocations) }),
			1/perRecord(rounds, func(c cost) float64 { return c.wall.Seconds() }), ratio))
	}
	for _, suffix := range []string{"", withHeader} {
		// franz-go has no Run, so its poll loop is the yardstick for both of ours.
		for _, jobs := range [][]string{{jobProduce}, {jobPoll, jobRun}} {
			theirs := perRecord(results[jobs[0]+suffix][franzName], cpu)
			row(jobs[0]+suffix, franzName, "")
			for _, job := range jobs {
				row(job+suffix, ottlaName, fmt.Sprintf("%.1fx", theirs/perRecord(results[job+suffix][ottlaName], cpu)))
			}
		}
	}
	e.table(rows...)
}
