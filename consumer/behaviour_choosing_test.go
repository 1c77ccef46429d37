package consumer_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

func heldTopics(c *consumer.Consumer) (topics []string) {
	for _, p := range c.Status().Partitions {
		topics = append(topics, p.Topic)
	}
	return slices.Compact(topics)
}

func TestBehaviourTheBrokerMatchesAPatternUnderTheConsumerProtocol(t *testing.T) {
	r, cluster := live(t)
	cluster.Need(t, testcluster.ConsumerProtocol)
	prefix, name := cluster.Name(t), cluster.Group(t)
	create := func(suffix string) string {
		cluster.CreateTopic(t, prefix+suffix, 2)
		newRig(t, cluster.Config()).fill(prefix+suffix, 2, 3, 0)
		return prefix + suffix
	}
	a, longer, other := create("-a"), create("-ab"), create("-c")
	pattern := regexp.MustCompile(prefix + "-(a|ab|z)")
	c := r.consumer(consumer.Config{Group: name, Pattern: pattern, Membership: group.Config{Protocol: group.Consumer}})
	var read tally
	running := r.run(c, read.handle)
	r.awaitCount(&read, 12)
	expectSubscription := func(names []string, pattern string) {
		r.Helper()
		member := cluster.Coordinator(t, name).Do(t, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{name}}).(*kmsg.ConsumerGroupDescribeResponse).Groups[0].Members[0]
		if !slices.Equal(member.SubscribedTopics, names) || wire.Text(member.SubscribedTopicRegex) != pattern {
			r.Errorf("the member subscribes to %q and %q", member.SubscribedTopics, wire.Text(member.SubscribedTopicRegex))
		}
	}
	expectSubscription(nil, pattern.String())
	if known := r.client.Cluster().Topics(); !slices.Equal(known, []string{a, longer}) {
		r.Errorf("the client has metadata of %q", known)
	}

	// Kafka looks for new matches only every ten seconds, and a wait must not end before that.
	create("-z")
	r.must(c.WaitCaughtUp(r.ctx))
	if read.len() != 18 {
		r.Errorf("%d records were read when the consumer had caught up", read.len())
	}

	r.must(c.Subscribe(other))
	r.awaitCount(&read, 24)
	r.await("only the named topic is held", func() bool { return slices.Equal(heldTopics(c), []string{other}) })
	expectSubscription([]string{other}, "")
	r.must(running.stop())
	r.expectCommitted(name, tp(longer, 1), 3)
}

func TestTheBrokersMatchFollowsTopicsThatComeAndGo(t *testing.T) {
	simulate(t, 3, func(s sim) {
		operator := admin.New(newRig(s.T, s.cluster.ClientConfig()).client)
		var listings atomic.Int32
		on(s.cluster, func(_ *brokertest.Call, req *kmsg.MetadataRequest) {
			if req.Topics == nil {
				listings.Add(1)
			}
		})
		c := s.consumer(consumer.Config{Group: billing, Pattern: regexp.MustCompile(`shop\..*`), Membership: group.Config{Protocol: group.Consumer}})
		var read tally
		running := s.run(c, read.handle)
		for round := range 3 {
			time.Sleep(15 * time.Second) // Metadata expires only after five minutes.
			s.must(operator.CreateTopics(s.ctx, admin.NewTopic{Name: "shop.carts", Partitions: 2}))
			s.cluster.Seed(ottla.Record{Topic: "shop.carts"}, ottla.Record{Topic: "shop.carts"})
			time.Sleep(15 * time.Second)
			if read.len() != 2*(round+1) {
				s.Fatalf("in round %d, %d records have been read", round, read.len())
			}
			s.must(operator.DeleteTopics(s.ctx, "shop.carts"))
		}
		time.Sleep(15 * time.Second)
		if held := heldTopics(c); len(held) > 0 || listings.Load() > 0 {
			s.Errorf("the consumer holds %q, and has listed all topics %d times", held, listings.Load())
		}
		s.must(running.stop())
	})
}

func TestBehaviourExcludedTopicsAndDeadLettersStayOutOfAPattern(t *testing.T) {
	r, cluster := live(t)
	prefix := cluster.Name(t)
	for _, suffix := range []string{"-a", "-test", "-tested", "-dead"} {
		cluster.CreateTopic(t, prefix+suffix, 1)
	}
	for i, protocol := range []group.Protocol{group.Classic, group.Consumer, group.Consumer} {
		if protocol == group.Consumer {
			cluster.Need(t, testcluster.ConsumerProtocol)
		}
		cfg := consumer.Config{Group: cluster.Group(t), Pattern: regexp.MustCompile(prefix + "-.*"), Membership: group.Config{Protocol: protocol}}
		want := []string{prefix + "-a", prefix + "-dead", prefix + "-tested"}
		if i < 2 {
			cfg.Exclude = regexp.MustCompile(".*-test")
		} else {
			cfg.Failure.DeadLetterTopic = prefix + "-dead"
			want[1] = prefix + "-test"
		}
		c := r.consumer(cfg)
		running := r.run(c, new(tally).handle)
		r.await("the member has three partitions", func() bool { return len(heldTopics(c)) >= len(want) })
		if held := heldTopics(c); !slices.Equal(held, want) {
			r.Errorf("case %d holds %q", i, held)
		}
		r.must(running.stop())
	}
}

func TestBehaviourPositionsCountBackFromTheEnd(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 3)
	r.fill(topic, 2, 10, 0)
	r.must(admin.New(r.client).DeleteRecords(r.ctx, map[metadata.TopicPartition]int64{tp(topic, 1): 7}))

	read := make([][]int64, 3)
	c := r.consumer(consumer.Config{Topics: []string{topic}, Start: consumer.BeforeEnd(5), Stop: consumer.BeforeEnd(1)})
	r.must(c.Run(r.ctx, func(_ context.Context, m consumer.Message) error {
		read[m.Partition] = append(read[m.Partition], m.Offset)
		return nil
	}))
	if got := fmt.Sprint(read); got != "[[5 6 7 8] [7 8] []]" {
		r.Errorf("read the offsets %s", got)
	}

	c = r.consumer(consumer.Config{Partitions: byHand{tp(topic, 0): consumer.BeforeEnd(1)}})
	r.expect(c, 9)
	r.must(c.Seek(tp(topic, 0), consumer.BeforeEnd(3)))
	r.expect(c, 7, 8, 9)
	r.must(c.Seek(tp(topic, 0), consumer.Earliest()))
	r.expect(c, span(0, 10)...)
}

func TestBehaviourAMessageTellsWhoWroteItAndWhoDatedIt(t *testing.T) {
	r, cluster := live(t)
	dated, stamped := tp(cluster.Topic(t, 1), 0), tp(cluster.Topic(t, 1, "message.timestamp.type=LogAppendTime"), 0)
	for _, to := range []metadata.TopicPartition{dated, stamped} {
		r.write(to, numbered(2, 0)...)
		r.writeWith(producer.Config{DisableIdempotence: true}, to, numbered(1, 0)...)
		r.write(to, numbered(1, 0)...)
		m, _ := r.read(r.consumer(consumer.Config{Topics: []string{to.Topic}}), 4)
		if m[0].ProducerID < 0 || m[1].ProducerID != m[0].ProducerID || m[3].ProducerID == m[0].ProducerID || m[3].ProducerID < 0 || m[0].ProducerEpoch != 0 {
			r.Errorf("the records of two producers are %+v", m)
		}
		if m[2].ProducerID != -1 || m[2].ProducerEpoch != -1 || m[2].LeaderEpoch < 0 || m[2].LogAppendTime != (to == stamped) {
			r.Errorf("the record without idempotence is %+v", m[2])
		}
		if !cluster.Has(t, testcluster.TransactionAdmin) {
			continue
		}
		producers, err := admin.New(r.client).DescribeProducers(r.ctx, to)
		r.must(err)
		if !slices.ContainsFunc(producers[to], func(p admin.Producer) bool { return p.ID == m[0].ProducerID && p.LastSequence == 1 }) {
			r.Errorf("the broker knows %+v, and not producer %d", producers[to], m[0].ProducerID)
		}
	}
}

func TestAMemberThatHasLongBeenStableCatchesUpWithANewMatch(t *testing.T) {
	for _, protocol := range []group.Protocol{group.Classic, group.Consumer} {
		simulate(t, 1, func(s sim) {
			c := s.consumer(consumer.Config{Group: billing, Pattern: regexp.MustCompile(orders + ".*"), Membership: group.Config{Protocol: protocol}})
			var read tally
			s.start(func(ctx context.Context) error { // The group hears of a new match only in the next Poll.
				for core.Sleep(ctx, 700*time.Millisecond) == nil {
					brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
					if batch, err := c.Poll(brief); err == nil {
						for m := range batch.All() {
							s.must(read.handle(ctx, m))
						}
					}
					cancel()
				}
				return nil
			})
			s.pass(time.Minute)
			operator := admin.New(newRig(s.T, s.cluster.ClientConfig()).client)
			s.must(operator.CreateTopics(s.ctx, admin.NewTopic{Name: orders + "-new", Partitions: 1}))
			s.cluster.Seed(ottla.Record{Topic: orders + "-new"})
			s.must(c.WaitCaughtUp(s.ctx))
			if read.len() != 1 {
				s.Errorf("under protocol %v, the wait ended with %d records read", protocol, read.len())
			}
		})
	}
}
