package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// State is what the records so far amount to. It does no I/O, and is safe for concurrent use.
type State struct {
	mu sync.RWMutex

	topicID [16]byte // It is zero until the topic has been seen.
	next    int64    // Every record before this offset has been applied.

	schemas  map[int]Schema
	subjects map[string][]Version // Versions are in order, and a subject without any is not listed.
	settings map[string]Settings
	lastID   int

	byDigest, byGUID index[string, int]
	uses             index[int, place] // These are the versions that have an id.
	referrers        index[place, int] // These are the ids that refer to a version.

	holders  map[entryKey]*holder
	bytes    int                 // It is the size of the records that hold a current entry.
	obsolete map[string]struct{} // These are the keys of records that wait for a tombstone.
}

// place names a version.
type place struct {
	subject string
	number  int
}

// entryKey names what an entry is about: an id, a version, or with neither number the settings of a subject.
type entryKey struct {
	id int
	place
}

// holder is a record that has current entries.
type holder struct {
	key           string
	size, entries int
}

// index maps each key to a set.
type index[K, V comparable] map[K]map[V]struct{}

func (x index[K, V]) add(key K, value V) {
	if x[key] == nil {
		x[key] = map[V]struct{}{}
	}
	x[key][value] = struct{}{}
}

func (x index[K, V]) remove(key K, value V) {
	delete(x[key], value)
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

func newState() *State {
	return &State{
		schemas: map[int]Schema{}, subjects: map[string][]Version{}, settings: map[string]Settings{},
		byDigest: index[string, int]{}, byGUID: index[string, int]{}, uses: index[int, place]{}, referrers: index[place, int]{},
		holders: map[entryKey]*holder{}, obsolete: map[string]struct{}{},
	}
}

// isTopic reports whether id is that of the topic whose records have been applied.
func (s *State) isTopic(id [16]byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == 0 || s.topicID == [16]byte{} {
		s.topicID = id
	}
	return s.topicID == id
}

// apply takes the topic's records in order. Several readers may offer the same one.
func (s *State) apply(offset int64, key string, value []byte) error {
	var r record
	malformed := json.Unmarshal(value, &r)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case offset < s.next:
		return nil
	case value == nil:
		delete(s.obsolete, key)
	case r.Format == 0: // Somebody else has written to the topic.
	case r.Format > format:
		return fmt.Errorf("the record at offset %d is from a later release of Ottla; upgrade this one", offset)
	case malformed != nil:
		return fmt.Errorf("the record at offset %d is damaged: %w", offset, malformed)
	case offset < r.Offset:
		return fmt.Errorf("the record at offset %d was written at %d, so the topic is a copy; move schemas through the registry's IMPORT mode", offset, r.Offset)
	case offset > r.Offset:
		s.obsolete[key] = struct{}{}
	default:
		s.put(&holder{key: key, size: len(value)}, r.Change)
	}
	s.next = offset + 1
	return nil
}

// skipTo passes offsets whose records compaction has removed.
func (s *State) skipTo(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next = max(s.next, offset)
}

func (s *State) put(h *holder, c Change) {
	s.bytes += h.size
	for _, schema := range c.Schemas {
		s.hold(h, entryKey{id: schema.ID})
		s.putSchema(schema)
	}
	for _, v := range c.Versions {
		s.hold(h, entryKey{place: place{v.Subject, v.Number}})
		s.putVersion(v)
	}
	for _, settings := range c.Settings {
		s.hold(h, entryKey{place: place{subject: settings.Subject}})
		s.settings[settings.Subject] = settings
	}
}

// hold makes h the holder of an entry. The record that held it is obsolete if that was its last.
func (s *State) hold(h *holder, entry entryKey) {
	before := s.holders[entry]
	s.holders[entry] = h
	h.entries++
	if before == nil {
		return
	}
	before.entries--
	if before.entries == 0 {
		s.obsolete[before.key] = struct{}{}
		s.bytes -= before.size
	}
}

func (s *State) putSchema(schema Schema) {
	id := schema.ID
	before := s.schemas[id]
	s.byDigest.remove(before.Digest, id)
	s.byGUID.remove(before.GUID, id)
	for _, ref := range before.References {
		s.referrers.remove(place{ref.Subject, ref.Version}, id)
	}
	s.schemas[id] = schema
	s.lastID = max(s.lastID, id)
	if schema.Removed {
		return
	}
	s.byDigest.add(schema.Digest, id)
	s.byGUID.add(schema.GUID, id)
	for _, ref := range schema.References {
		s.referrers.add(place{ref.Subject, ref.Version}, id)
	}
}

func (s *State) putVersion(v Version) {
	at := place{v.Subject, v.Number}
	versions := s.subjects[v.Subject]
	i, found := s.find(at)
	if found {
		s.uses.remove(versions[i].ID, at)
	}
	switch {
	case v.Status == Removed && found:
		versions = slices.Delete(versions, i, i+1)
	case v.Status == Removed:
	case found:
		versions[i] = v
		s.uses.add(v.ID, at)
	default:
		versions = slices.Insert(versions, i, v)
		s.uses.add(v.ID, at)
	}
	s.subjects[v.Subject] = versions
	if len(versions) == 0 {
		delete(s.subjects, v.Subject)
	}
}

// find returns where a version is, or belongs, in its subject's list.
func (s *State) find(at place) (i int, found bool) {
	return slices.BinarySearchFunc(s.subjects[at.subject], at.number, func(v Version, number int) int { return cmp.Compare(v.Number, number) })
}

func (s *State) nextOffset() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.next
}

func (s *State) size() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.bytes
}

func (s *State) obsoleteKeys(limit int) (keys []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for key := range s.obsolete {
		if len(keys) == limit {
			break
		}
		keys = append(keys, key)
	}
	return keys
}

// LastID returns the highest id that was ever given.
func (s *State) LastID() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.lastID
}

// Schema returns what an id stands for. It is not found if it was removed, and then has Removed set.
func (s *State) Schema(id int) (schema Schema, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	schema, found = s.schemas[id]
	return schema, found && !schema.Removed
}

// WithDigest returns the schemas that have a digest, by id.
func (s *State) WithDigest(digest string) []Schema {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.inOrder(s.byDigest[digest])
}

// WithGUID returns the schemas that have a GUID, by id. Only an import can give one schema several ids.
func (s *State) WithGUID(guid string) []Schema {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.inOrder(s.byGUID[guid])
}

// Referrers returns the schemas that refer to a version, by id.
func (s *State) Referrers(v Version) []Schema {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.inOrder(s.referrers[place{v.Subject, v.Number}])
}

func (s *State) inOrder(ids map[int]struct{}) (schemas []Schema) {
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		schemas = append(schemas, s.schemas[id])
	}
	return schemas
}

// Subjects returns, in order, the subjects that have a version which was not removed.
func (s *State) Subjects() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Sorted(maps.Keys(s.subjects))
}

// Version returns one that was not removed.
func (s *State) Version(subject string, number int) (v Version, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	i, found := s.find(place{subject, number})
	if !found {
		return v, false
	}
	return s.subjects[subject][i], true
}

// Versions returns those of a subject that were not removed, oldest first.
func (s *State) Versions(subject string) []Version {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clone(s.subjects[subject])
}

// Uses returns the versions that have an id, by subject and number.
func (s *State) Uses(id int) (versions []Version) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for at := range s.uses[id] {
		i, _ := s.find(at)
		versions = append(versions, s.subjects[at.subject][i])
	}
	slices.SortFunc(versions, compareVersions)
	return versions
}

func compareVersions(a, b Version) int {
	return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Number, b.Number))
}

// Settings returns a subject's own, or those of the registry if subject is empty.
func (s *State) Settings(subject string) Settings {
	s.mu.RLock()
	defer s.mu.RUnlock()
	settings := s.settings[subject]
	settings.Subject = subject
	return settings
}
