// Package transcript runs the tests of the group coordinator that are written as conversations.
//
// A transcript in coordinator/testdata is a list of commands, each followed by its indented answer:
//
//	a join instance=i1    a client's name, a request (see script.go), and fields that differ from the usual
//	a join &              sends a request that will be parked ...
//	a await               ... and reads its reply
//	until a describe      repeats a request until the answer is as given, to wait for a parked one to arrive
//	topic orders 4        creates a topic, grows it, or with 0 deletes it
//
// Those in testdata/kafka were recorded from Apache Kafka, and run on it, on our broker and in memory.
// Those in testdata/memory run only in memory, where there are more commands: "set NAME VALUE",
// "advance 10s", "restart", "compact", and "log", which lists the batches appended since the last one.
//
// To record them:
//
//	OTTLA_TEST_BROKERS=... go test ./broker -run BehaviourTranscripts -update
//	go test ./broker/internal/coordinator -run TranscriptsInMemory/memory -update
package transcript

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Patience only matters when something is broken.
const Patience = 30 * time.Second

// Stage is where a transcript runs.
type Stage interface {
	// Prefix goes before the names of groups and topics, because other tests may share the cluster.
	Prefix() string
	// Resize creates, grows or deletes a topic, and returns its id.
	Resize(name string, from, to int32) [16]byte
	// Send returns a function that gets the reply, or nil if that is known to be still parked.
	Send(client string, req kmsg.Request) func() kmsg.Response
}

// Controlled is a stage in memory, which has more commands, and has settled whenever a call returns.
type Controlled interface {
	// Control runs a command that only this stage has, and reports whether it was one.
	Control(words []string) (answer string, ok bool)
}

// ForEach runs a subtest for each transcript in a directory.
func ForEach(t *testing.T, dir string, run func(t *testing.T, path string)) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.txt"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no transcripts in %s: %v", dir, err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) { run(t, path) })
	}
}

// Run compares the answers with those in a transcript or, with update, writes them into it.
func Run(t *testing.T, path string, on Stage, update bool) {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	const indent = "    "
	s := NewScript(t, on)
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
		got := s.answer(command, want, update)
		if got != want && !update {
			t.Fatalf("%s:%d: %s\ngot:\n%s\nwant:\n%s", path, number, command, got, want)
		}
		for line := range strings.Lines(got) {
			rewritten = append(rewritten, indent+strings.TrimSuffix(line, "\n"))
		}
	}
	if update {
		if err := os.WriteFile(path, []byte(strings.Join(rewritten, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func (s *Script) answer(command, want string, update bool) string {
	command, repeat := strings.CutPrefix(command, "until ")
	_, inMemory := s.stage.(Controlled)
	got := s.Run(command)
	if repeat && !inMemory {
		wait := Patience
		if update {
			wait = time.Second // There is no answer to wait for yet.
		}
		for deadline := time.Now().Add(wait); got != want && time.Now().Before(deadline); got = s.Run(command) {
			time.Sleep(5 * time.Millisecond)
		}
	}
	return got
}
