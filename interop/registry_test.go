package interop_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/ottla/ottla/interop/ottlaproc"
)

var registryStarted = regexp.MustCompile(`schema registry started.*url=(\S+)/`)

// registryOf returns franz-go's client of the registry that a broker has logged.
func registryOf(t *testing.T, b *ottlaproc.Broker) *sr.Client {
	t.Helper()
	match := registryStarted.FindSubmatch(b.Output())
	if match == nil {
		t.Fatalf("the broker logged no registry:\n%s", b.Output())
	}
	client, err := sr.NewClient(sr.URLs(string(match[1])))
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func recordWith(field string) sr.Schema {
	return sr.Schema{Schema: `{"type":"record","name":"R","fields":[{"name":"` + field + `","type":"int","default":0}]}`}
}

func TestRegistries(t *testing.T) {
	cluster := startRegistryCluster(t)
	t.Run("franz-go's client", func(t *testing.T) { useEveryCall(t, registryOf(t, cluster.Members[0].Broker)) })
	t.Run("kills", func(t *testing.T) { registerThroughKills(t, cluster) })
}

// startRegistryCluster starts three processes, each with a registry.
func startRegistryCluster(t *testing.T) *ottlaproc.Cluster {
	binary := ottlaCommand.path(t)
	cluster, err := ottlaproc.StartCluster(testContext(t), binary, startZooKeeper(t).Addr(), 3, "--registry", "127.0.0.1:0",
		"--set", "default.replication.factor=3", "--set", "zookeeper.session.timeout.ms=2000", "--set", "zookeeper.connection.timeout.ms=60000")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cluster.Close() })
	return cluster
}

// registerThroughKills has the three registries write at once, kills every process while they do, and has them go on.
func registerThroughKills(t *testing.T, cluster *ottlaproc.Cluster) {
	ctx := testContext(t)
	var mu sync.Mutex
	given := map[int]sr.Schema{}
	for round := range 2 {
		writing, stop := context.WithCancel(ctx)
		var writers, busy sync.WaitGroup
		for w, m := range cluster.Members {
			client := registryOf(t, m.Broker)
			busy.Add(1)
			enough := sync.OnceFunc(busy.Done)
			writers.Go(func() {
				defer enough()
				for i, stored := 0, 0; writing.Err() == nil && i < 5000; i++ {
					s := recordWith(fmt.Sprintf("f%d_%d_%d", round, w, i))
					id, err := client.RegisterSchema(writing, "shared", s, -1, -1)
					if err != nil {
						time.Sleep(10 * time.Millisecond) // The process is dead, or the partition has no leader yet.
						continue
					}
					mu.Lock()
					if other, taken := given[id]; taken {
						t.Errorf("id %d was given to %s and to %s", id, other.Schema, s.Schema)
					}
					given[id] = s
					mu.Unlock()
					stored++
					if stored == 10 {
						enough()
					}
				}
			})
		}
		busy.Wait()
		if round == 0 {
			for _, m := range cluster.Members {
				m.Kill()
			}
		}
		stop()
		writers.Wait()
		if round == 0 {
			restartAll(t, cluster)
		}
	}
	if len(given) < 60 {
		t.Errorf("only %d schemas were registered", len(given))
	}
	for _, m := range cluster.Members {
		client := registryOf(t, m.Broker)
		for id, want := range given {
			if got, err := client.SchemaByID(ctx, id); err != nil || got.Schema != want.Schema {
				t.Fatalf("%s has id %d as %s, %v; want %s", m.Addr, id, got.Schema, err, want.Schema)
			}
		}
	}
}

func restartAll(t *testing.T, cluster *ottlaproc.Cluster) {
	errs := make([]error, len(cluster.Members))
	var starting sync.WaitGroup
	for i, m := range cluster.Members {
		starting.Go(func() { errs[i] = m.Restart(testContext(t)) })
	}
	starting.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func useEveryCall(t *testing.T, client *sr.Client) {
	ctx := testContext(t)
	gives := func(want any) func(any, error) {
		return func(got any, err error) {
			t.Helper()
			if diff := cmp.Diff(want, got); err != nil || diff != "" {
				t.Errorf("%v (-want +got):\n%s", err, diff)
			}
		}
	}
	fails := func(want *sr.Error) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if refusal, ok := errors.AsType[*sr.ResponseError](err); !ok || refusal.ErrorCode != want.Code {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	}
	create := func(subject string, s sr.Schema) sr.SubjectSchema {
		t.Helper()
		created, err := client.CreateSchema(ctx, subject, s)
		gives(s)(created.Schema, err)
		return created
	}
	gives([]sr.SchemaType{sr.TypeAvro, sr.TypeProtobuf, sr.TypeJSON})(client.SupportedTypes(ctx))
	gives([]string{"."})(client.Contexts(ctx))
	fails(sr.ErrSubjectNotFound)(client.SubjectVersions(ctx, "avro"))

	v1, v2 := create("avro", recordWith("a")), create("avro", recordWith("b"))
	create("json", sr.Schema{Type: sr.TypeJSON, Schema: `{"type":"object"}`, SchemaMetadata: &sr.SchemaMetadata{Properties: map[string]string{"owner": "ann"}}})
	create("dir/a.proto", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message A {}`})
	user := create("proto", sr.Schema{
		Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; import "dir/a.proto"; message B { A a = 1; }`,
		References: []sr.SchemaReference{{Name: "dir/a.proto", Subject: "dir/a.proto", Version: 1}},
	})
	gives([]string{"avro", "dir/a.proto", "json", "proto"})(client.Subjects(ctx))
	gives([]sr.SubjectSchema{v1, v2})(client.Schemas(ctx, "avro"))
	gives([]sr.SubjectSchema{v2})(client.AllSchemas(sr.WithParams(ctx, sr.LatestOnly, sr.SubjectPrefix("av"))))
	gives(v2)(client.SchemaByVersion(ctx, "avro", -1))
	gives(v1)(client.LookupSchema(ctx, "avro", v1.Schema))
	gives(v1.Schema)(client.SchemaByID(ctx, v1.ID))
	gives(sr.SubjectSchema{GUID: v1.GUID, Schema: v1.Schema})(client.SchemaByGUID(ctx, v1.GUID))
	gives([]sr.ContextID{{Context: ".", ID: v1.ID}})(client.SchemaIDsByGUID(ctx, v1.GUID))
	gives(v1.Schema.Schema)(client.SchemaTextByID(ctx, v1.ID))
	gives(user.Schema.Schema)(client.SchemaTextByVersion(ctx, "proto", 1))
	gives([]string{"avro"})(client.SubjectsByID(ctx, v1.ID))
	gives([]sr.SubjectVersion{{Subject: "avro", Version: 2}})(client.SchemaVersionsByID(ctx, v2.ID))
	gives([]sr.SubjectSchema{user})(client.SchemaReferences(ctx, "dir/a.proto", 1))
	fails(sr.ErrSchemaNotFound)(client.SchemaByID(ctx, 999))
	fails(sr.ErrVersionNotFound)(client.SchemaByVersion(ctx, "avro", 9))
	fails(sr.ErrInvalidSchema)(client.CreateSchema(ctx, "avro", sr.Schema{Schema: "{"}))

	text := sr.Schema{Schema: `"string"`}
	fails(sr.ErrIncompatibleSchema)(client.CreateSchema(ctx, "avro", text))
	gives(sr.CheckCompatibilityResult{Is: true})(client.CheckCompatibility(ctx, "avro", -2, recordWith("c")))
	gives(sr.CheckCompatibilityResult{})(client.CheckCompatibility(ctx, "avro", 1, text))
	gives([]sr.CompatibilityResult{{Level: sr.CompatBackward}})(client.Compatibility(ctx), nil)
	none := []sr.CompatibilityResult{{Subject: "avro", Level: sr.CompatNone}}
	gives(none)(client.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatNone}, "avro"), nil)
	gives(none)(client.Compatibility(ctx, "avro"), nil)
	create("avro", text)
	gives(none)(client.ResetCompatibility(ctx, "avro"), nil)
	fails(sr.ErrSubjectLevelCompatibilityNotConfigured)(nil, client.Compatibility(ctx, "avro")[0].Err)

	importing := []sr.ModeResult{{Subject: "old", Mode: sr.ModeImport}}
	gives(importing)(client.SetMode(ctx, sr.ModeImport, "old"), nil)
	gives(importing)(client.Mode(ctx, "old"), nil)
	imported, err := client.CreateSchemaWithIDAndVersion(ctx, "old", recordWith("old"), 500, 7)
	gives([]int{500, 7})([]int{imported.ID, imported.Version}, err)
	fails(sr.ErrOperationNotPermitted)(client.CreateSchema(ctx, "old", text))
	gives(importing)(client.ResetMode(ctx, "old"), nil)

	fails(sr.ErrReferenceExists)(client.DeleteSubject(ctx, "dir/a.proto", sr.SoftDelete))
	fails(sr.ErrSchemaVersionNotSoftDeleted)(nil, client.DeleteSchema(ctx, "avro", 1, sr.HardDelete))
	gives(nil)(nil, client.DeleteSchema(ctx, "avro", 1, sr.SoftDelete))
	gives([]int{1, 2, 3})(client.SubjectVersions(sr.WithParams(ctx, sr.ShowDeleted), "avro"))
	gives(nil)(nil, client.DeleteSchema(ctx, "avro", 1, sr.HardDelete))
	gives([]int{2, 3})(client.DeleteSubject(ctx, "avro", sr.SoftDelete))
	fails(sr.ErrSubjectSoftDeleted)(client.DeleteSubject(ctx, "avro", sr.SoftDelete))
	gives([]int{2, 3})(client.DeleteSubject(ctx, "avro", sr.HardDelete))
}
