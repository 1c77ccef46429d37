package coordinator_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/internal/testcluster"
)

// A transcript in testdata is a list of commands, each followed by its indented answer:
//
//	a join instance=i1    a client's name, a request (see script_test.go), and fields that differ from the usual
//	a join &              sends a request that will be parked ...
//	a await               ... and reads its reply
//	until a describe      repeats a request until the answer is as given, to wait for a parked one to arrive
//	topic orders 4        creates a topic, grows it, or with 0 deletes it
//
// Those in testdata/kafka were recorded from Apache Kafka, and run on it, on our broker and in memory.
// Those in testdata/memory run only in memory, where there are more commands: "set NAME VALUE",
// "advance 10s", "restart", "compact", and "log", which lists the batches appended since the last one.
//
// To record: OTTLA_TEST_BROKERS=... go test -run BehaviourTranscripts -update, or -run TranscriptsInMemory/memory -update.

var update = flag.Bool("update", false, "rewrite the answers in transcripts")

func TestBehaviourTranscriptsRecordedFromKafka(t *testing.T) {
	cluster := testcluster.Start(t)
	forEachTranscript(t, "kafka", func(t *testing.T, path string) {
		runTranscript(t, path, newWireStage(t, cluster))
	})
}

func TestTranscriptsInMemory(t *testing.T) {
	for _, dir := range []string{"kafka", "memory"} {
		t.Run(dir, func(t *testing.T) {
			forEachTranscript(t, dir, func(t *testing.T, path string) {
				synctest.Test(t, func(t *testing.T) { runTranscript(t, path, newMemoryStage(t)) })
			})
		})
	}
}

func forEachTranscript(t *testing.T, dir string, run func(t *testing.T, path string)) {
	paths, err := filepath.Glob(filepath.Join("testdata", dir, "*.txt"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no transcripts in testdata/%s: %v", dir, err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) { run(t, path) })
	}
}

func runTranscript(t *testing.T, path string, on stage) {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	const indent = "    "
	s := newScript(t, on)
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(content), "\r", "")), "\n")
	var rewritten []string
	for i := 0; i < len(lines); i++ {
		command, number := lines[i], i+1
		rewritten = append(rewritten, command)
		if command == "" || command[0] == '#' {
			continue
		}
		var expected []string
		for ; i+1 < len(lines) && strings.HasPrefix(lines[i+1], indent); i++ {
			expected = append(expected, strings.TrimPrefix(lines[i+1], indent))
		}
		want := strings.Join(expected, "\n")
		got := answer(s, command, want)
		if got != want && !*update {
			t.Fatalf("%s:%d: %s\ngot:\n%s\nwant:\n%s", path, number, command, got, want)
		}
		for line := range strings.Lines(got) {
			rewritten = append(rewritten, indent+strings.TrimSuffix(line, "\n"))
		}
	}
	if *update {
		if err := os.WriteFile(path, []byte(strings.Join(rewritten, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func answer(s *script, command, want string) string {
	command, repeat := strings.CutPrefix(command, "until ")
	_, overWire := s.stage.(*wireStage)
	got := s.run(command)
	if repeat && overWire {
		wait := patience
		if *update {
			wait = time.Second // there is no answer to wait for yet
		}
		for deadline := time.Now().Add(wait); got != want && time.Now().Before(deadline); got = s.run(command) {
			time.Sleep(5 * time.Millisecond)
		}
	}
	return got
}
