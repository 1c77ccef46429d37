package kerberos

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"github.com/ottla/ottla/internal/keystore"
)

// readTicketCache returns the ticket-granting ticket that lasts longest. It must be wanted's, unless that has no name.
func readTicketCache(name string, wanted principal) (*ticket, error) {
	file, err := ticketCacheFile(name)
	if err != nil {
		return nil, err
	}
	data, err := keystore.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("there is no Kerberos ticket (%w): run kinit, or give a keytab or a password", err)
	}
	t, err := parseTicketCache(data)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the ticket cache %s: %w: run kinit again", file, err)
	case wanted.realm != "" && wanted.String() != t.client.String():
		return nil, fmt.Errorf("the ticket cache %s is of %s, and the principal is set to %s: run kinit for that one", file, t.client, wanted)
	}
	return t, nil
}

func ticketCacheFile(name string) (string, error) {
	switch kind, rest, _ := strings.Cut(name, ":"); kind {
	case "KEYRING", "KCM", "API", "MEMORY", "MSLSA":
		return "", fmt.Errorf("the ticket cache %s is not a file: set KRB5CCNAME to FILE: and a path of your own, and run kinit again, or give a keytab", name)
	case "DIR":
		if file, isOne := strings.CutPrefix(rest, ":"); isOne {
			return file, nil
		}
		primary, err := keystore.ReadFile(filepath.Join(rest, "primary"))
		if err != nil {
			primary = []byte("tkt")
		}
		return filepath.Join(rest, strings.TrimSpace(string(primary))), nil
	}
	return fileOf(name), nil
}

// parseTicketCache reads versions 3 and 4 of MIT's format. gokrb5's reader allocates whatever a damaged file says.
func parseTicketCache(data []byte) (best *ticket, err error) {
	r := &cacheReader{rest: data}
	r.version = r.number(2)
	if r.version != 0x0503 && r.version != 0x0504 {
		return nil, errMalformed
	}
	if r.version == 0x0504 {
		r.bytes(r.number(2))
	}
	owner := r.principal()
	wanted := grantingService(owner.realm, owner.realm).String()
	for !r.rest.Empty() { // An entry that is cut short is still being written.
		t, server, sealed := r.entry()
		if r.short || server.String() != wanted || parse(t.sealed.Unmarshal, sealed) != nil || !t.server().isGranting() {
			continue
		}
		if best == nil || t.end.After(best.end) {
			best = t
		}
	}
	if best == nil {
		return nil, errors.New("it has no ticket-granting ticket")
	}
	return best, nil
}

// A cacheReader gives zeros once its input has run out.
type cacheReader struct {
	rest    cryptobyte.String
	version int
	short   bool
}

func (r *cacheReader) bytes(n int) (out []byte) {
	if !r.rest.ReadBytes(&out, n) {
		r.rest, r.short = nil, true
	}
	return out
}

func (r *cacheReader) number(size int) int {
	var n uint32
	for _, b := range r.bytes(size) {
		n = n<<8 | uint32(b)
	}
	return int(n)
}

func (r *cacheReader) data() []byte    { return r.bytes(r.number(4)) }
func (r *cacheReader) time() time.Time { return time.Unix(int64(uint32(r.number(4))), 0) }

func (r *cacheReader) principal() (p principal) {
	p.name.NameType = int32(r.number(4))
	parts := r.number(4)
	p.realm = string(r.data())
	for i := 0; i < parts && !r.short; i++ {
		p.name.NameString = append(p.name.NameString, string(r.data()))
	}
	return p
}

func (r *cacheReader) entry() (t *ticket, server principal, sealed []byte) {
	t = &ticket{client: r.principal()}
	server = r.principal()
	if r.version == 0x0503 {
		r.number(2) // This version has the key's type twice.
	}
	t.key.KeyType = int32(r.number(2))
	t.key.KeyValue = r.data()
	authenticated := r.time()
	t.start = r.time()
	t.end = r.time()
	t.renewUntil = r.time()
	if t.start.Unix() == 0 {
		t.start = authenticated
	}
	r.bytes(1 + 4) // These are flags.
	r.skipList()   // This has addresses.
	r.skipList()   // This has authorization data.
	sealed = r.data()
	r.data() // A second ticket is for logins between users.
	return t, server, sealed
}

func (r *cacheReader) skipList() {
	for n := r.number(4); n > 0 && !r.short; n-- {
		r.number(2)
		r.data()
	}
}
