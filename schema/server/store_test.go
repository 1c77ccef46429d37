package server_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/schema/server"
)

// given remembers what each id was given to.
type given struct {
	sync.Mutex
	names map[int]string
}

// register adds a schema that no other call adds, and returns its version, or 0 if that failed.
func (g *given) register(r registry, subject, name string) int {
	reply := r.register(subject, record(optional(name)))
	if reply.status != http.StatusOK {
		if reply.status < 500 {
			r.t.Errorf("got %d %s", reply.status, reply.body)
		} else {
			r.t.Logf("%s was not registered: %s", name, reply.body)
		}
		return 0
	}
	g.Lock()
	defer g.Unlock()
	id := reply.fields().ID
	if other, taken := g.names[id]; taken {
		r.t.Errorf("id %d was given to %s and to %s", id, other, name)
	}
	g.names[id] = name
	return reply.fields().Version
}

func (g *given) check(r registry) {
	for id, name := range g.names {
		r.ask(fmt.Sprint("GET /schemas/ids/", id)).has(`\"` + name + `\"`)
	}
}

func TestBehaviourRegistriesShareATopic(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	config := server.Config{Topic: cluster.Name(t)}
	client := connect(t, cluster.Config())
	ids := given{names: map[int]string{}}
	var writers sync.WaitGroup
	for w := range 3 {
		writers.Go(func() {
			r := registry{t, server.New(config).Handler(client)}
			for i := range 5 {
				ids.register(r, "shared", fmt.Sprintf("f%d_%d", w, i))
			}
		})
	}
	writers.Wait()
	fresh := registry{t, server.New(config).Handler(client)}
	fresh.ask("GET /subjects/shared/versions").is(`[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]`)
	ids.check(fresh)
	must(t, admin.New(client).DeleteTopics(t.Context(), config.Topic))
}

func TestARegistryWaitsForNewsOfATopicThatAnotherHasMade(t *testing.T) {
	inBubble(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster) {
		ids := given{names: map[int]string{}}
		ids.register(open(t, cluster), "shared", "first")
		cluster.FailRequests("DescribeConfigs", protocol.ErrUnknownTopicOrPartition, 2)
		if version := ids.register(open(t, cluster), "shared", "second"); version != 2 {
			t.Errorf("the second schema got version %d", version)
		}
	})
}

var seeds = flag.Int("seeds", 3, "how many runs of faults to make")

func TestNoIDIsGivenTwiceUnderFaults(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, brokertest.Config{Nodes: 3}, func(t *testing.T, cluster *brokertest.Cluster) {
				ids := given{names: map[int]string{}}
				ids.register(open(t, cluster), "shared", "first")
				var writers sync.WaitGroup
				var versions sync.Map
				for w := range 3 {
					r := open(t, cluster)
					writers.Go(func() {
						for i := range 12 {
							name := fmt.Sprintf("f%d_%d", w, i)
							version := ids.register(r, "shared", name)
							if other, taken := versions.Swap(version, name); taken && version != 0 {
								t.Errorf("version %d was given to %s and to %s", version, other, name)
							}
							time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) // The writers collide each second.
						}
					})
				}
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				for range 4 {
					time.Sleep(time.Second)
					switch leader := cluster.Partition(topic, 0).Leader; random.IntN(4) {
					case 0:
						cluster.DropResponses("Produce", 2).Optional()
					case 1:
						cluster.CrashNode(leader)
						time.Sleep(2 * time.Second)
						cluster.StartNode(leader)
					case 2:
						cluster.CutPower(0, 1, 2)
						cluster.Restart()
					case 3:
						cluster.Isolate(leader)
						time.Sleep(30 * time.Second)
						cluster.Heal(leader)
					}
				}
				writers.Wait()
				if len(ids.names) < 20 {
					t.Errorf("only %d schemas were registered", len(ids.names))
				}
				ids.check(open(t, cluster))
			})
		})
	}
}

func TestCompactionRemovesOnlyWhatIsObsolete(t *testing.T) {
	inBubble(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster) {
		r, behind := open(t, cluster), open(t, cluster)
		r.register("kept", record(optional("kept"))).gives(1, 1)
		must(t, admin.New(connect(t, cluster.ClientConfig())).AlterConfigs(t.Context(), admin.ConfigChange{
			Scope: admin.TopicScope(topic), Set: map[string]string{"max.compaction.lag.ms": "1000", "delete.retention.ms": "0"},
		}))
		r.register("kept", record(optional("hidden"))).gives(2, 2)
		r.ask("DELETE /subjects/kept/versions/2").has()
		r.register("gone", record(optional("secret"))).gives(3, 1)
		behind.ask("GET /subjects").is(`["gone","kept"]`)
		// This is a change that was decided on an old state, and so lost.
		cluster.Seed(ottla.Record{Topic: topic, Key: []byte("lost"), Value: []byte(`{"ottlaRegistry":1,"offset":1,"schemas":[{"id":1,"text":"loser"}]}`)})
		cluster.Seed(ottla.Record{Topic: topic, Key: []byte("stray"), Value: []byte("hello")})
		r.ask("DELETE /subjects/gone").has()
		r.ask("DELETE /subjects/gone?permanent=true").has()
		want := r.ask("GET /schemas?deleted=true").has("kept", "hidden").body

		time.Sleep(2 * time.Minute)
		synctest.Wait()
		for _, m := range cluster.Read(topic) {
			if value := string(m.Value); strings.Contains(value, "secret") || strings.Contains(value, "loser") {
				t.Errorf("offset %d still holds %s", m.Offset, value)
			}
		}
		behind.ask("GET /schemas?deleted=true").is(want)
		fresh := open(t, cluster)
		fresh.ask("GET /schemas?deleted=true").is(want)
		fresh.register("new", record(optional("new"))).gives(4, 1)
	})
}

func TestATopicThatCannotBeTrustedIsRefused(t *testing.T) {
	inBubble(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster) {
		a := admin.New(connect(t, cluster.ClientConfig()))
		recreate := func(policy string) {
			must(t, a.DeleteTopics(t.Context(), topic))
			must(t, a.CreateTopics(t.Context(), admin.NewTopic{Name: topic, Configs: map[string]string{"cleanup.policy": policy}}))
		}
		r := open(t, cluster)
		r.register("a", record("")).gives(1, 1)
		recreate("delete")
		r.register("b", record(optional("x"))).fails(50001, "deleted and made anew")
		open(t, cluster).register("a", record("")).fails(50001, "set it to compact")
		for value, reason := range map[string]string{`{"ottlaRegistry":2}`: "later release", `{"ottlaRegistry":1,"offset":5}`: "is a copy"} {
			recreate("compact")
			cluster.Seed(ottla.Record{Topic: topic, Key: []byte("k"), Value: []byte(value)})
			open(t, cluster).ask("GET /schemas/ids/1").fails(50001, reason)
		}
	})
}

func TestAnOutageIsNeverAMissingSchema(t *testing.T) {
	inBubble(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster) {
		r := open(t, cluster)
		r.register("a", record("")).gives(1, 1)
		cluster.Stop()
		open(t, cluster).ask("GET /schemas/ids/1").fails(50002)
		cluster.Restart()
		r.register("a", record(optional("x"))).gives(2, 2)
	})
}

// Until its followers have fetched, a new leader hides acknowledged records from fetches, and admits it only to ListOffsets.
func TestANewLeadersLagIsNeverAMissingSchema(t *testing.T) {
	inBubble(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster) {
		open(t, cluster).register("a", record("")).gives(1, 1)
		caughtUp := time.Now().Add(time.Second)
		defer cluster.Intercept(func(call *brokertest.Call) {
			if time.Now().After(caughtUp) {
				return
			}
			switch call.Request.(type) {
			case *kmsg.ListOffsetsRequest:
				call.Fail(protocol.ErrOffsetNotAvailable)
			case *kmsg.FetchRequest:
				partition := &call.Serve().(*kmsg.FetchResponse).Topics[0].Partitions[0]
				partition.HighWatermark, partition.RecordBatches = 0, nil
			}
		})()
		open(t, cluster).ask("GET /schemas/ids/1").has("record")
	})
}

func TestTheBrokersACLsDecide(t *testing.T) {
	inBubble(t, brokertest.Config{SASL: "PLAIN", ACLs: true, Users: map[string]string{"ann": "secret"}}, func(t *testing.T, cluster *brokertest.Cluster) {
		shared, client := server.New(server.Config{}), connect(t, cluster.ClientConfig())
		root, ann := registry{t, shared.Handler(client)}, registry{t, shared.Handler(connect(t, cluster.ClientConfigAs("ann")))}
		allow := func(operation string) {
			must(t, admin.New(client).CreateACLs(t.Context(), admin.ACL{Principal: "User:ann", Operation: operation, Resource: "topic", Name: topic}))
		}
		root.register("a", record("")).gives(1, 1)
		root.ask("GET /subjects").has()
		ann.ask("GET /subjects").fails(40301, topic)
		allow("describe")
		ann.ask("GET /schemas/ids/1").fails(40301, "Read")
		allow("read")
		ann.ask("GET /schemas/ids/1").has()
		ann.register("a", record("")).gives(1, 1)
		ann.register("a", record(optional("x"))).fails(40301)
		ann.ask("DELETE /subjects/a").fails(40301)
		allow("write")
		ann.register("a", record(optional("x"))).gives(2, 2)
	})
}

// The file has the records of a topic in format 1, a line each. It must never be replaced.
func TestAStoredTopicStillOpens(t *testing.T) {
	inBubble(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster) {
		stored, err := os.ReadFile("testdata/format1.jsonl")
		must(t, err)
		must(t, admin.New(connect(t, cluster.ClientConfig())).CreateTopics(t.Context(), admin.NewTopic{Name: topic, Configs: map[string]string{"cleanup.policy": "compact"}}))
		for line := range strings.Lines(string(stored)) {
			cluster.Seed(ottla.Record{Topic: topic, Key: []byte(line), Value: []byte(line)})
		}
		r := open(t, cluster)
		// These are laid out differently from the stored texts, so only their digests can find them.
		r.ask("POST /subjects/avro", record(`{"type":"int","name":"x","default":0,"k":{"b":1.5,"a":[true]}}`)).gives(1, 1)
		r.ask("POST /subjects/proto", request("PROTOBUF", `syntax="proto3";package p;option go_package="x";message M{map<string,M>m=1;oneof o{int32 a=2;}}`)).gives(2, 1)
		r.ask("POST /subjects/json", request("JSON", `{"required":["a"],"type":"object"}`)).gives(3, 1)
		r.ask("GET /config/avro").is(`{"compatibilityLevel":"FULL"}`)
		r.register("new", record("")).gives(4, 1)
	})
}
