package interop_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

const (
	jobsTopic, jobsGroup = "jobs", "workers"
	jobLock              = 4 * time.Second
)

// shareWorker is another client's member of a share group. It does what testdata/ShareWorker.java describes.
type shareWorker struct {
	lines func() []string
	stop  func()
}

func javaShareWorker(t *testing.T, cluster *testcluster.Cluster, settings ...string) shareWorker {
	java := startJava(t, "testdata/ShareWorker.java", append([]string{jobsTopic, "bootstrap.servers=" + bootstrap(cluster), "group.id=" + jobsGroup}, settings...)...)
	return shareWorker{java.Lines, func() { fmt.Fprintln(java.Stdin) }}
}

func franzShareWorker(t *testing.T, cluster *testcluster.Cluster, options ...kgo.Opt) shareWorker {
	client := connectFranz(t, cluster, append(options, kgo.ShareGroup(jobsGroup), kgo.ConsumeTopics(jobsTopic), kgo.FetchMaxWait(100*time.Millisecond))...)
	ctx, cancel := context.WithCancel(t.Context())
	var mu sync.Mutex
	var lines []string
	var working sync.WaitGroup
	working.Go(func() {
		for ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
				if strings.HasPrefix(string(r.Value), "retry") && r.DeliveryCount() == 1 {
					r.Ack(kgo.AckRelease)
					return
				}
				for began := time.Now(); string(r.Value) == "slow" && time.Since(began) < jobLock*3/2; time.Sleep(100 * time.Millisecond) {
					r.Ack(kgo.AckRenew)
					_ = client.FlushAcks(ctx) // A renewal that fails shows as a second delivery.
				}
				r.Ack(kgo.AckAccept)
				mu.Lock()
				defer mu.Unlock()
				lines = append(lines, fmt.Sprint("did ", string(r.Value), " ", r.DeliveryCount()))
			})
		}
	})
	stop := func() {
		cancel()
		working.Wait()
		client.Close()
	}
	t.Cleanup(stop)
	return shareWorker{func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(lines)
	}, stop}
}

// jobQueue is three of our nodes with one partition of jobs.
type jobQueue struct {
	*brokertest.Cluster
	t      *testing.T
	seeded []string
}

func startJobQueue(t *testing.T, lock time.Duration) (*jobQueue, *testcluster.Cluster) {
	ours := brokertest.Start(t, brokertest.Config{
		Nodes: 3, Topics: map[string]int{jobsTopic: 1}, Patience: patience,
		GroupSettings: map[string]map[string]string{jobsGroup: {"share.heartbeat.interval.ms": "100", "share.record.lock.duration.ms": fmt.Sprint(lock.Milliseconds())}},
	})
	return &jobQueue{Cluster: ours, t: t}, testcluster.At(ours.Addrs())
}

// run adds jobs in one batch, and waits until they are finished.
func (q *jobQueue) run(jobs ...string) {
	q.t.Helper()
	var records []ottla.Record
	for _, job := range jobs {
		records = append(records, ottla.Record{Topic: jobsTopic, Value: []byte(job)})
	}
	q.Seed(records...)
	q.seeded = append(q.seeded, jobs...)
	q.WaitForCatchUp(jobsGroup, jobsTopic)
}

// wave runs fifty jobs with new names, of which one fails once.
func (q *jobQueue) wave() {
	q.t.Helper()
	jobs := []string{fmt.Sprint("retry-", len(q.seeded))}
	for i := range 49 {
		jobs = append(jobs, fmt.Sprint("job-", len(q.seeded)+i))
	}
	q.run(jobs...)
}

// wantEachDoneOnce returns the workers' lines.
func (q *jobQueue) wantEachDoneOnce(workers ...shareWorker) (lines []string) {
	q.t.Helper()
	awaitBroker(q.t, "the workers to report every job", func() bool {
		lines = nil
		for _, w := range workers {
			lines = append(lines, w.lines()...)
		}
		return len(lines) >= len(q.seeded)
	})
	var done []string
	for _, line := range lines {
		done = append(done, strings.Fields(line)[1])
	}
	if !slices.Equal(slices.Sorted(slices.Values(done)), slices.Sorted(slices.Values(q.seeded))) {
		q.t.Fatalf("the jobs were %v, and the workers said %v", q.seeded, lines)
	}
	return lines
}

func TestOtherClientsRenewReleaseAndAcceptOnOurBroker(t *testing.T) {
	for name, start := range map[string]func(*testing.T, *testcluster.Cluster) shareWorker{
		"Java":     func(t *testing.T, c *testcluster.Cluster) shareWorker { return javaShareWorker(t, c) },
		"franz-go": func(t *testing.T, c *testcluster.Cluster) shareWorker { return franzShareWorker(t, c) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q, cluster := startJobQueue(t, jobLock)
			worker := start(t, cluster)
			q.WaitForGroup(jobsGroup, 1)
			q.run("slow")
			q.run("first", "retry", "last")
			want := []string{"did first 1", "did last 1", "did retry 2", "did slow 1"}
			if got := slices.Sorted(slices.Values(q.wantEachDoneOnce(worker))); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
			worker.stop()
			q.WaitForGroup(jobsGroup, 0)
		})
	}
}

func TestJavaAndFranzShareAPartitionOnOurBrokerThroughFaults(t *testing.T) {
	q, cluster := startJobQueue(t, 30*time.Second)
	java := javaShareWorker(t, cluster, "share.acquire.mode=record_limit", "max.poll.records=3")
	franz := franzShareWorker(t, cluster, kgo.ShareMaxRecords(3), kgo.ShareMaxRecordsStrict())
	q.WaitForGroup(jobsGroup, 2)
	bothWork := func() {
		t.Helper()
		before := []int{len(java.lines()), len(franz.lines())}
		awaitBroker(t, "both workers to do a job", func() bool {
			q.wave()
			return len(java.lines()) > before[0] && len(franz.lines()) > before[1]
		})
		q.wantEachDoneOnce(java, franz)
	}
	bothWork()
	q.MoveLeader(jobsTopic, 0)
	q.MoveCoordinator(jobsGroup)
	bothWork()
	q.CrashNode(q.Partition(jobsTopic, 0).Leader)
	bothWork()
	java.stop()
	franz.stop()
	q.WaitForGroup(jobsGroup, 0)

	const tool = "consumer.group.ShareGroupCommand --group " + jobsGroup
	var script strings.Builder
	for _, args := range []string{"--reset-offsets --topic jobs --to-earliest --execute", "--describe --offsets", "--describe --state", "--delete-offsets --topic jobs", "--delete"} {
		fmt.Fprintln(&script, tool, args, "--bootstrap-server", bootstrap(cluster))
	}
	want := fmt.Sprintf(`(?s)jobs +0 +0\s.*exit 0.*jobs +0 +0 +%d\s.*exit 0.*Empty.*exit 0.*jobs +Successful.*exit 0.*was successful.*exit 0`, len(q.seeded))
	if out := runJava(t, script.String(), "testdata/Tools.java"); !regexp.MustCompile(want).MatchString(out) {
		t.Errorf("kafka-share-groups printed:\n%s", out)
	}
}
