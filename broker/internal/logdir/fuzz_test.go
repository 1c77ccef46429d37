package logdir_test

import (
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// FuzzDirectoryFiles starts on a directory of which one checkpoint, or meta.properties, holds any text.
func FuzzDirectoryFiles(f *testing.F) {
	const root = "/logs"
	names := []string{
		"meta.properties", "recovery-point-offset-checkpoint", "replication-offset-checkpoint",
		"log-start-offset-checkpoint", "cleaner-offset-checkpoint",
	}
	f.Add(uint8(0), "#made by Kafka\r\nversion=1\r\ncluster.id=cluster\r\nnode.id=1\r\n")
	f.Add(uint8(0), "version: 0\nbroker.id = \\u0031\ncluster.id clus\\\n  ter\nottla.format.version=1")
	for i := range names[1:] {
		f.Add(uint8(i+1), "0\n2\norders 0 1\norders 1 9223372036854775807\n")
	}
	f.Fuzz(func(t *testing.T, choice uint8, text string) {
		name := names[int(choice)%len(names)]
		n := &node{disk: vfs.NewMem()}
		Check(n.open(root))
		Put(n.ensure(orders0), "a", "1")
		Put(n.ensure(orders0), "b", "2")
		Check(n.Close())
		n.write(filepath.Join(root, name), text)

		if err := n.open(root); err != nil {
			if name != names[0] || !strings.Contains(err.Error(), name) {
				t.Fatalf("with this %s: %v", name, err)
			}
			return
		}
		defer n.Close()
		l := n.ensure(orders0)
		if l.EndOffset() != 2 || len(Records(l)) != 2 && name != "log-start-offset-checkpoint" {
			t.Fatalf("the log ends at %d and holds %v", l.EndOffset(), Records(l))
		}
	})
}
