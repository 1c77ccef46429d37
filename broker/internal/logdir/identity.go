package logdir

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/magiconair/properties"

	"github.com/ottla/ottla/broker/internal/vfs"
)

const (
	metaFile = "meta.properties"
	// metaVersion is Kafka's version of that file.
	metaVersion = 1
	// formatVersion rises when a directory may hold something that older brokers would misread.
	formatVersion = 1
	formatKey     = "ottla.format.version"
)

var errNewerFormat = errors.New("use the newer broker that wrote it")

type identity struct {
	clusterID string
	nodeID    int32
}

// NewID returns a random UUID as Kafka prints one: 22 characters of URL-safe base64.
func NewID() string {
	for {
		var id [16]byte
		_, _ = rand.Read(id[:]) // it cannot fail
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
		// A leading dash would look like a flag on a command line.
		if text := base64.RawURLEncoding.EncodeToString(id[:]); text[0] != '-' {
			return text
		}
	}
}

// readIdentity returns nil if there is no file.
func readIdentity(disk vfs.FS, path string) (*identity, error) {
	data, err := vfs.ReadFile(disk, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	loader := properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}
	parsed, err := loader.LoadBytes(data)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", path, err)
	}
	values := parsed.Map()
	get := func(key string) string { return strings.TrimSpace(values[key]) }

	format, formatErr := strconv.Atoi(cmp.Or(get(formatKey), "1")) // Kafka's own file has none
	if format > formatVersion {
		return nil, fmt.Errorf("%s has data format version %d, and this broker reads up to version %d: %w", path, format, formatVersion, errNewerFormat)
	}
	version, versionErr := strconv.Atoi(get("version"))
	if version > metaVersion {
		return nil, fmt.Errorf("%s has version %d, and this broker reads up to version %d: %w", path, version, metaVersion, errNewerFormat)
	}
	nodeID, nodeErr := strconv.ParseUint(cmp.Or(get("node.id"), get("broker.id")), 10, 31)
	if errors.Join(formatErr, versionErr, nodeErr) != nil || get("cluster.id") == "" {
		return nil, fmt.Errorf("%s cannot be read: it needs a version, a cluster.id and a node.id; restore it, or remove it if the directory is this node's", path)
	}
	return &identity{clusterID: get("cluster.id"), nodeID: int32(nodeID)}, nil
}

// adoptIdentity takes the first directory's ids, and holds the others to them.
func (m *Manager) adoptIdentity(d *directory) error {
	first := m.firstIdentified()
	m.clusterID, m.nodeID = first.identity.clusterID, first.identity.nodeID
	return d.checkIdentity(*first.identity, first.file(metaFile)+" has")
}

func (m *Manager) firstIdentified() *directory {
	for _, d := range m.dirs {
		if d.identity != nil {
			return d
		}
	}
	return nil
}

func (d *directory) checkIdentity(want identity, source string) error {
	const advice = "correct the setting, or use directories that belong together"
	switch have := d.identity; {
	case have.clusterID != want.clusterID:
		return fmt.Errorf("%s has cluster id %q, but %s cluster id %q: %s", d.file(metaFile), have.clusterID, source, want.clusterID, advice)
	case have.nodeID != want.nodeID:
		return fmt.Errorf("%s has node id %d, but %s node id %d: %s", d.file(metaFile), have.nodeID, source, want.nodeID, advice)
	}
	return nil
}

// Identity returns the ids in the directories, or "" and -1 if they are all new.
func (m *Manager) Identity() (clusterID string, nodeID int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.clusterID, m.nodeID
}

// SetIdentity checks the ids against the directories, and writes them to those that are new.
func (m *Manager) SetIdentity(clusterID string, nodeID int32) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if clusterID == "" || strings.ContainsFunc(clusterID, func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }) || nodeID < 0 {
		return fmt.Errorf("cluster id %q and node id %d cannot be used: the one must be printable ASCII without spaces, and the other not negative", clusterID, nodeID)
	}
	want := identity{clusterID: clusterID, nodeID: nodeID}
	if first := m.firstIdentified(); first != nil {
		if err := first.checkIdentity(want, "this broker is to have"); err != nil {
			return err
		}
	}
	for _, d := range m.dirs {
		if d.identity != nil || d.err() != nil {
			continue
		}
		m.syncAncestors(d.path)
		text := fmt.Appendf(nil, "version=%d\ncluster.id=%s\nnode.id=%d\ndirectory.id=%s\n%s=%d\n", metaVersion, clusterID, nodeID, NewID(), formatKey, formatVersion)
		err := vfs.ReplaceFile(m.options.FS, d.file(metaFile), text)
		if err != nil {
			m.markOffline(d, err)
			continue
		}
		d.identity = &want
	}
	m.clusterID, m.nodeID = clusterID, nodeID
	return m.requireOnline()
}

// syncAncestors makes a new log directory itself survive a power cut. Those
// that we may not open are not ones that we made, so errors are of no interest.
func (m *Manager) syncAncestors(path string) {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		_ = m.options.FS.SyncDir(parent)
	}
}
