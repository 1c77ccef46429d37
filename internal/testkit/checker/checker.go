// Package checker looks for lost, doubled and misplaced records, in the manner
// of Jepsen's Kafka workload. Producers, groups and transactions run against a
// cluster under a seeded schedule of faults, on the clock of testing/synctest,
// and their history is then held against the final logs.
//
// A seed fixes the settings and the faults, but not the order of goroutines.
// So a failure may not repeat, and its whole history is saved.
package checker

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/metadata"
)

// Tally counts the events of runs by kind.
type Tally map[string]int

// Run carries out the schedule of a seed, and fails the test if it finds anything wrong.
func Run(t *testing.T, seed uint64) Tally {
	r := &run{seed: seed, history: &history{}}
	// A run that spins never gets as far as a verdict. This timer is on the real clock.
	watchdog := time.AfterFunc(3*time.Minute, func() {
		path, err := save(seed, transcript(outcome{events: r.all()}, nil, ""))
		panic(fmt.Sprintf("the schedule of seed %d does not end; its history is in %s (%v)", seed, path, err))
	})
	defer watchdog.Stop()
	synctest.Test(t, func(t *testing.T) {
		r.witness = &witness{TB: t, history: r.history}
		r.perform()
		r.judge(t)
	})
	tally := Tally{}
	for _, e := range r.all() {
		tally[string(e.kind)]++
	}
	return tally
}

// run is one schedule under way.
type run struct {
	*history
	seed    uint64
	plan    plan
	witness *witness
	cluster *brokertest.Cluster
	actors  []*actor
	logs    [][]entry
}

func (r *run) perform() {
	d := newDice(r.seed, 0)
	r.plan = newPlan(d)
	r.say("checker", noted, "seed %d: %+v", r.seed, r.plan)
	if !r.witness.attempt(func() { r.cluster = brokertest.Start(r.witness, r.plan.cluster()) }) {
		return
	}
	for node := range int32(r.plan.Nodes) {
		if latency := d.upTo(r.plan.Latency); latency > 0 {
			r.cluster.Delay(node, latency).Optional()
		}
	}
	// These create the internal topics, which the nemesis looks at.
	r.cluster.MoveCoordinator(billingGroup)
	r.cluster.MoveTransactionCoordinator(transactorName)
	r.hire()
	stopWatching := r.watchCommits()
	newNemesis(r, d).rampage()
	r.witness.attempt(r.recover)
	stopWatching()
	r.dismiss(func(*actor) bool { return true })
}

// recover wants all work to get done now that the faults have stopped, and reads what it has come to.
func (r *run) recover() {
	r.dismiss(func(a *actor) bool { return a.writes })
	time.Sleep(requestTimeout) // for the last requests of dead clients
	r.cluster.WaitForCatchUp(copyingGroup, eventsTopic)
	r.cluster.WaitForCatchUp(billingGroup, eventsTopic, copiesTopic)
	r.noteCommits(nil)
	r.awaitReader(r.cluster.Read(eventsTopic))
	r.dismiss(func(*actor) bool { return true })

	var logs [][]entry
	for range 3 { // so that each replica is read
		var log []entry
		for _, m := range slices.Concat(r.cluster.Read(eventsTopic), r.cluster.Read(copiesTopic)) {
			log = append(log, entry{placeOf(m), string(m.Value)})
		}
		logs = append(logs, log)
		r.awaitInSync()
		for _, p := range r.partitions(eventsTopic, copiesTopic) {
			r.cluster.MoveLeader(p.Topic, p.Partition)
		}
	}
	r.logs = logs
}

// await fails the run unless look comes to have nothing to complain of.
func (r *run) await(look func() (complaint string)) {
	for began := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		complaint := look()
		if complaint == "" {
			return
		} else if time.Since(began) > patience {
			r.witness.Fatalf("after %v, %s", patience, complaint)
		}
	}
}

func (r *run) awaitInSync() {
	r.await(func() string {
		for _, p := range r.partitions(eventsTopic, copiesTopic) {
			if len(p.InSync) < len(p.Replicas) {
				return fmt.Sprintf("of the replicas %v of %v only %v are in sync", p.Replicas, p.TopicPartition, p.InSync)
			}
		}
		return ""
	})
}

func (r *run) judge(t *testing.T) {
	o := outcome{events: r.all(), logs: r.logs, copied: true}
	r.witness.failed.Store(len(check(o)) > 0)
	r.witness.cleanUp() // a cluster that cannot stop has failed too
	if !r.witness.Failed() {
		return
	}
	o.events = r.all()
	found := check(o)
	path, err := save(r.seed, transcript(o, found, r.witness.logged.String()))
	if err != nil {
		path = fmt.Sprintf("no file: %v", err)
	}
	t.Errorf("seed %d, whose whole history is in %s\n%s", r.seed, path, summary(found, o.events))
}

func save(seed uint64, text string) (path string, err error) {
	file, err := os.CreateTemp("", fmt.Sprintf("ottla-history-%d-*.txt", seed))
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = file.WriteString(text)
	return file.Name(), err
}

// partitions returns those of some topics, or nil if no node is live.
func (r *run) partitions(topics ...string) (all []metadata.Partition) {
	if r.cluster.Controller() < 0 {
		return nil
	}
	for _, topic := range topics {
		count := cmp.Or(r.plan.cluster().Topics[topic], internalPartitions)
		for index := range int32(count) {
			all = append(all, r.cluster.Partition(topic, index))
		}
	}
	return all
}
