package store

import "encoding/json"

// format is the version of a record's value. A store refuses a topic that holds a later one.
const format = 1

// record is the value of one record, as JSON. What a release has stored must stay readable.
type record struct {
	Format int `json:"ottlaRegistry"`
	// Offset is where the record has to land to count.
	Offset int64 `json:"offset"`
	Change
}

// Change is entries that are stored together or not at all. Each replaces any earlier one for the same thing.
type Change struct {
	Schemas  []Schema   `json:"schemas,omitempty"`
	Versions []Version  `json:"versions,omitempty"`
	Settings []Settings `json:"settings,omitempty"`
}

func (c Change) isEmpty() bool { return len(c.Schemas)+len(c.Versions)+len(c.Settings) == 0 }

// Schema is what an id stands for.
type Schema struct {
	ID   int    `json:"id"`
	GUID string `json:"guid,omitempty"`
	// Digest is the same for texts that differ only in how they are laid out.
	Digest     string          `json:"digest,omitempty"`
	Type       string          `json:"type,omitempty"`
	Text       string          `json:"text,omitempty"`
	References []Reference     `json:"references,omitempty"`
	Metadata   json.RawMessage `json:"metadata,omitempty"`
	RuleSet    json.RawMessage `json:"ruleSet,omitempty"`
	// Removed marks an id whose schema is gone. The id stays taken.
	Removed bool `json:"removed,omitempty"`
}

// Reference gives a name, within one schema, to a version of a subject.
type Reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

// Version is a schema's place in a subject.
type Version struct {
	Subject string `json:"subject"`
	Number  int    `json:"version"`
	ID      int    `json:"id"`
	Status  Status `json:"status"`
}

// Status says how far a version has been deleted.
type Status string

// A version goes through these in order.
const (
	Live        Status = "live"
	SoftDeleted Status = "deleted"
	Removed     Status = "removed"
)

func (v Version) isLive() bool { return v.Status == Live }

// Settings are those of one subject, or of the registry if Subject is empty. An empty field is not set.
type Settings struct {
	Subject       string `json:"subject"`
	Compatibility string `json:"compatibility,omitempty"`
	Normalize     *bool  `json:"normalize,omitempty"`
	Mode          string `json:"mode,omitempty"`
}
