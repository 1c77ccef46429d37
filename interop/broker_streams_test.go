package interop_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

func TestKafkaStreamsCountsEachWordOnceThroughAKill(t *testing.T) {
	t.Parallel() // it spends ten seconds waiting for the killed run's transaction to time out
	ours := brokertest.Start(t, brokertest.Config{Nodes: 3})
	cluster, ctx := testcluster.At(ours.Addrs()), testContext(t)
	cluster.CreateTopic(t, "lines", 2)
	cluster.CreateTopic(t, "counts", 2)
	// Each run has an empty state directory, so the second can have its counts only from the changelog.
	run := func() *background {
		return startJava(t, "testdata/WordCount.java", bootstrap(cluster), "wordcount", "lines", "counts", t.TempDir())
	}
	words := &wordCounts{
		t: t, random: rand.New(rand.NewPCG(1, 1)), written: map[string]int{}, read: map[string]int{},
		client: connectFranz(t, cluster, kgo.DefaultProduceTopic("lines"), kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted())),
	}
	first := run()
	words.write(200)
	words.awaitCounts(ctx, first)

	// It dies with counts written and offsets sent, just before a commit.
	var counted, caught sync.Once
	hasCounted, committing := make(chan struct{}), make(chan struct{})
	changelog := topicID(t, cluster, "wordcount-counts-changelog")
	unhook := ours.Intercept(func(call *brokertest.Call) {
		switch req := call.Request.(type) {
		case *kmsg.ProduceRequest:
			if slices.ContainsFunc(req.Topics, func(topic kmsg.ProduceRequestTopic) bool { return topic.TopicID == changelog }) {
				counted.Do(func() { close(hasCounted) })
			}
		case *kmsg.EndTxnRequest:
			select {
			case <-hasCounted:
				caught.Do(func() { close(committing) })
				<-call.Context().Done()
				call.Drop()
			default:
			}
		}
	})
	words.write(200)
	select {
	case <-committing:
	case <-ctx.Done():
		t.Fatal("the application never came to commit more counts")
	}
	first.Kill()
	unhook()

	second := run()
	words.write(200)
	words.awaitCounts(ctx, second)
	restored := 0
	for _, line := range second.Lines() {
		n, _ := strconv.Atoi(strings.TrimPrefix(line, "restored "))
		restored += n
	}
	if restored < len(words.written) {
		t.Errorf("the second run restored %d records, and there are %d words", restored, len(words.written))
	}
	topicID(t, cluster, "wordcount-counts-repartition")
}

func topicID(t *testing.T, cluster *testcluster.Cluster, name string) [16]byte {
	t.Helper()
	topic := cluster.Do(t, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).(*kmsg.MetadataResponse).Topics[0]
	if topic.ErrorCode != 0 {
		t.Fatalf("topic %s: error %d", name, topic.ErrorCode)
	}
	return topic.TopicID
}

// wordCounts writes lines, and reads what the application makes of them.
type wordCounts struct {
	t             *testing.T
	client        *kgo.Client
	random        *rand.Rand
	written, read map[string]int
}

func (w *wordCounts) write(lines int) {
	var records []*kgo.Record
	for line := range lines {
		var words []string
		for range 5 {
			word := fmt.Sprint("word", w.random.IntN(20))
			words, w.written[word] = append(words, word), w.written[word]+1
		}
		records = append(records, kgo.KeyStringRecord(fmt.Sprint(line), strings.Join(words, " ")))
	}
	requireNoError(w.t, w.client.ProduceSync(testContext(w.t), records...).FirstErr())
}

// awaitCounts requires that each word's count goes up by one at a time, to the number of times that it was written.
func (w *wordCounts) awaitCounts(ctx context.Context, application *background) {
	w.t.Helper()
	for !maps.Equal(w.read, w.written) {
		select {
		case <-application.Done():
			w.t.Fatal("the application has ended")
		case <-ctx.Done():
			w.t.Fatalf("the counts are %v, want %v", w.read, w.written)
		default:
		}
		brief, cancel := context.WithTimeout(ctx, time.Second)
		fetches := w.client.PollFetches(brief)
		cancel()
		fetches.EachRecord(func(r *kgo.Record) {
			word := string(r.Key)
			if w.read[word]++; string(r.Value) != strconv.Itoa(w.read[word]) || w.read[word] > w.written[word] {
				w.t.Fatalf("count number %d of %s is %s, and it was written %d times", w.read[word], word, r.Value, w.written[word])
			}
		})
	}
}
