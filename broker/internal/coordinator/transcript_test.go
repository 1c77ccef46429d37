package coordinator_test

import (
	"flag"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/ottla/ottla/broker/internal/transcript"
)

var update = flag.Bool("update", false, "rewrite the answers in transcripts")

func TestTranscriptsInMemory(t *testing.T) {
	for _, dir := range []string{"kafka", "memory"} {
		t.Run(dir, func(t *testing.T) {
			transcript.ForEach(t, filepath.Join("testdata", dir), func(t *testing.T, path string) {
				synctest.Test(t, func(t *testing.T) { transcript.Run(t, path, newMemoryStage(t), *update) })
			})
		})
	}
}
