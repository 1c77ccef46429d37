package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ottla/ottla/interop/kafkatest"
)

func init() {
	register("broker", "rate, CPU, latency, memory and start of Ottla's broker beside Apache Kafka, under franz-go", runBroker)
}

const (
	kafkaName = "Kafka " + kafkatest.Version
	warmUps   = 2 // rounds that are not counted, for the JVM's compiler
	// slowRounds is for the races in which a round takes many seconds.
	slowRounds = 3
)

// rival is a cluster in a race, with the processes of its brokers. Those
// leave out what only keeps the metadata: ZooKeeper, and Kafka's separate controller.
type rival struct {
	*cluster
	brokers []process
}

func (r rival) cpu() (total time.Duration) {
	for _, p := range r.brokers {
		total += p.cpu()
	}
	return total
}

func (r rival) residentMiB() (total float64) {
	for _, p := range r.brokers {
		total += float64(p.residentBytes()) / mebibyte
	}
	return total
}

// spend returns the time that work takes, and the CPU that the brokers use meanwhile.
func (r rival) spend(work func() error) (cost, error) {
	before := r.cpu()
	spent, err := measure(work)
	spent.cpu = r.cpu() - before
	return spent, err
}

// brokerRace is one round of something, for one rival.
type brokerRace struct {
	name  string
	round func(ctx context.Context, r rival, warmUp bool) (figures, error)
}

func runBroker(ctx context.Context, e *env) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	e.printf("franz-go with acks=all and no compression, on %d partitions. Small records have %d+%d bytes, and large ones %d+%d.\n"+
		"Three nodes are three processes, counted together, with three replicas and min.insync.replicas=2.\n"+
		"Medians of interleaved rounds, with half their range. CPU and memory are the brokers', on Linux only.\n",
		costPartitions, costKeySize, costValueSize, costKeySize, largeValueSize)
	for _, nodes := range []int{1, 3} {
		if err := e.raceBrokers(ctx, nodes); err != nil {
			return err
		}
	}
	if e.wants("start") {
		if err := raceToFirstWrite(ctx, e); err != nil {
			return fmt.Errorf("start: %w", err)
		}
	}
	if e.wants("crowd") {
		if err := raceCrowd(ctx, e); err != nil {
			return fmt.Errorf("crowd: %w", err)
		}
	}
	return nil
}

func (e *env) raceBrokers(ctx context.Context, nodes int) error {
	suffix, share := ", one node", 1
	if nodes > 1 {
		suffix, share = ", three nodes", 2
	}
	races := slices.DeleteFunc([]brokerRace{
		{"small records" + suffix, throughputRace(costValueSize, e.size(2_000_000, 4000)/share)},
		{"large records" + suffix, throughputRace(largeValueSize, e.size(20_000, 200)/share)},
		{"share group" + suffix, shareRace(e.size(500_000, 4000)/share, 0)},
		{"share jobs" + suffix, shareRace(e.size(20_000, 400)/share, jobsAtOnce)},
		{"steady writes" + suffix, latencyRace(e.size(1500, 20))},
	}, func(race brokerRace) bool { return !e.wants(race.name) })
	if len(races) == 0 {
		return nil
	}
	rivals, err := e.startRivals(ctx, nodes)
	if err != nil {
		return err
	}
	for _, race := range races {
		if err := e.runRace(ctx, race, rivals, e.size(warmUps, 0), e.size(e.rounds, 1)); err != nil {
			return err
		}
	}
	for _, r := range rivals {
		r.close() // leaves the machine to the next
	}
	return nil
}

// wantsKafka spares a quick run all starts of Kafka but one.
func (e *env) wantsKafka(inQuickRun bool) bool {
	return e.wantsClient(kafkaName) && (inQuickRun || !e.quick)
}

func (e *env) startRivals(ctx context.Context, nodes int) ([]rival, error) {
	ours, err := e.startOttlaRival(ctx, ottlaName, nodes)
	if err != nil || !e.wantsKafka(nodes == 1) {
		return []rival{ours}, err
	}
	// Like Ottla, it then deletes a round's files before the system has to write them.
	settings := map[string]string{"log.segment.delete.delay.ms": "0", "log.initial.task.delay.ms": "0"}
	k, err := kafkatest.Start(ctx, kafkatest.Config{Nodes: nodes, Production: !e.quick, Settings: settings})
	if err != nil {
		return nil, err
	}
	var theirs rival
	for id := range nodes {
		theirs.brokers = append(theirs.brokers, process(k.Node(id).PID()))
	}
	theirs.cluster, err = e.adopt(kafkaName, k.Addrs(), 0, k.Close)
	return []rival{ours, theirs}, err
}

func (e *env) startOttlaRival(ctx context.Context, name string, nodes int) (r rival, err error) {
	if nodes == 1 {
		data, err := e.tempDir()
		if err == nil {
			r.cluster, err = e.startOttla(ctx, "--data", data)
		}
		if err == nil {
			r.name, r.brokers = name, []process{process(r.pid)}
		}
		return r, err
	}
	processes, err := startOnZooKeeper(ctx, e, 18*time.Second)
	if err != nil {
		return r, err
	}
	for _, m := range processes.Members {
		r.brokers = append(r.brokers, process(m.PID()))
	}
	r.cluster, err = e.adopt(name, processes.Addrs(), 0, processes.Close)
	return r, err
}

// runRace prints each figure for every rival, and the ratio of the second one's to the first's.
func (e *env) runRace(ctx context.Context, race brokerRace, rivals []rival, warmUps, rounds int) error {
	got := make([][]figures, len(rivals))
	for round := range warmUps + rounds {
		for i, r := range rivals {
			measured, err := race.round(ctx, r, round < warmUps)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", race.name, r.name, err)
			}
			if round >= warmUps {
				got[i] = append(got[i], measured)
			}
		}
	}
	heading := []string{race.name}
	for _, r := range rivals {
		heading = append(heading, r.name)
	}
	if len(rivals) > 1 {
		heading = append(heading, "ratio")
	}
	rows := []string{strings.Join(heading, "\t")}
	for i, figure := range got[0][0] {
		cells := []string{"  " + figure.heading}
		for _, rounds := range got {
			cells = append(cells, withSpread(column(rounds, i)))
		}
		if len(rivals) > 1 {
			cells = append(cells, fmt.Sprintf("%.2fx", median(column(got[1], i))/median(column(got[0], i))))
		}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	e.printf("\n")
	e.table(rows...)
	return nil
}
