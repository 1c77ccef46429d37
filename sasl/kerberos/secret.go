package kerberos

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/ottla/ottla/internal/keystore"
	"github.com/ottla/ottla/internal/login"
)

// Anyone on the network can send the hints that give a number of iterations. Too few would make the password
// cheap to guess, and hashing cannot be cancelled. The usual numbers are 4,096 and 32,768.
const minIterations, maxIterations = 4096, 1 << 20

// A secret gives a principal's long-term keys.
type secret interface {
	// ciphers returns those for which there is a key. There is at least one.
	ciphers(principal) ([]int32, error)
	key(principal, types.ETypeInfo2Entry) (types.EncryptionKey, error)
	// wrong returns the error for a key that is not the KDC's.
	wrong(principal) error
}

type password string

func (password) ciphers(principal) ([]int32, error) { return ciphers, nil }

func (password) wrong(p principal) error { return login.Refusal("the password of %s is wrong", p) }

func (w password) key(p principal, hint types.ETypeInfo2Entry) (types.EncryptionKey, error) {
	key := types.EncryptionKey{KeyType: hint.EType}
	cipher, err := crypto.GetEtype(hint.EType)
	if err != nil || !slices.Contains(ciphers, hint.EType) {
		return key, fmt.Errorf("the KDC uses the encryption type %d for %s: give it an AES key", hint.EType, p)
	}
	iterations := cipher.GetDefaultStringToKeyParams()
	if len(hint.S2KParams) == 4 {
		if n := binary.BigEndian.Uint32(hint.S2KParams); n < minIterations || n > maxIterations {
			return key, fmt.Errorf("the KDC asks for %d iterations, and the limits are %d and %d", n, minIterations, maxIterations)
		}
		iterations = hex.EncodeToString(hint.S2KParams)
	}
	key.KeyValue, err = cipher.StringToKey(string(w), cmp.Or(hint.Salt, p.name.GetSalt(p.realm)), iterations)
	return key, err
}

// keytabFile is read at each use, so that it can be replaced.
type keytabFile string

func (f keytabFile) read() (*keytab.Keytab, error) {
	data, err := keystore.ReadFile(string(f))
	if err != nil {
		return nil, fmt.Errorf("the keytab: %w", err)
	}
	table := keytab.New()
	if parse(table.Unmarshal, data) != nil || len(table.Entries) == 0 {
		return nil, fmt.Errorf("%s is not a keytab, or is empty or cut short; if it is in base64, decode it", f)
	}
	return table, nil
}

// owner returns wanted, or the file's first principal if wanted has no name. It is an error if the file has no key for it.
func (f keytabFile) owner(wanted principal) (principal, error) {
	if wanted.realm == "" {
		table, err := f.read()
		if err != nil {
			return wanted, err
		}
		first := table.Entries[0].Principal
		wanted = principal{types.PrincipalName{NameType: nametype.KRB_NT_PRINCIPAL, NameString: first.Components}, first.Realm}
	}
	_, err := f.keys(wanted)
	return wanted, err
}

// keys returns the AES keys of the newest version, since a keytab keeps the earlier ones. There is at least one.
func (f keytabFile) keys(p principal) (keys []types.EncryptionKey, err error) {
	table, err := f.read()
	if err != nil {
		return nil, err
	}
	var newest uint32
	var names []string
	for _, entry := range table.Entries {
		names = append(names, entry.Principal.String())
		if entry.Principal.String() != p.String() || entry.KVNO < newest || !slices.Contains(ciphers, entry.Key.KeyType) {
			continue
		}
		if entry.KVNO > newest {
			newest, keys = entry.KVNO, nil
		}
		keys = slices.Insert(keys, 0, entry.Key) // Of two with one version, the later is the newer.
	}
	switch {
	case len(keys) > 0:
		return keys, nil
	case slices.Contains(names, p.String()):
		return nil, fmt.Errorf("the keytab %s has no AES key for %s: export it again with one, as RC4 and DES are not used", f, p)
	}
	slices.Sort(names)
	return nil, fmt.Errorf("unknown principal: the keytab %s has no key for %s, only for %.300s", f, p, strings.Join(slices.Compact(names), ", "))
}

func (f keytabFile) ciphers(p principal) ([]int32, error) {
	keys, err := f.keys(p)
	return slices.DeleteFunc(slices.Clone(ciphers), func(cipher int32) bool { return indexOfKey(keys, cipher) < 0 }), err
}

func (f keytabFile) key(p principal, hint types.ETypeInfo2Entry) (types.EncryptionKey, error) {
	keys, err := f.keys(p)
	if err != nil {
		return types.EncryptionKey{}, err
	}
	at := indexOfKey(keys, hint.EType)
	if at < 0 {
		return types.EncryptionKey{}, fmt.Errorf("the keytab %s has no key of the encryption type %d for %s: export it again", f, hint.EType, p)
	}
	return keys[at], nil
}

func (f keytabFile) wrong(p principal) error {
	return login.Refusal("the key of %s in %s is not the one that the KDC has: export the keytab again", p, f)
}

func indexOfKey(keys []types.EncryptionKey, cipher int32) int {
	return slices.IndexFunc(keys, func(key types.EncryptionKey) bool { return key.KeyType == cipher })
}
