// Package profile keeps the command line's named clusters. Each is a file of
// connection flags, which may hold a secret, so only its owner may read it.
package profile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"github.com/ottla/ottla/cmd/ottla/internal/format"
)

const (
	extension   = ".json"
	currentFile = "current"
	maxFileSize = 1 << 20
)

// Flags has the values of each flag that a profile sets, by the flag's name.
type Flags map[string][]string

// Store is a directory of profiles.
type Store struct{ dir string }

// Open returns the user's store. It does no I/O.
func Open() (Store, error) {
	base := os.Getenv("XDG_CONFIG_HOME") // Go looks at it only on Linux and the BSDs.
	if !filepath.IsAbs(base) {
		var err error
		base, err = os.UserConfigDir()
		if err != nil {
			return Store{}, fmt.Errorf("there is no place for profiles: %w", err)
		}
	}
	return Store{filepath.Join(base, "ottla", "profiles")}, nil
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

func (s Store) path(name string) (string, error) {
	if !validName.MatchString(name) {
		return "", fmt.Errorf("%.100q cannot be a profile's name; use up to 64 letters, digits, '.', '_' and '-'", name)
	}
	return filepath.Join(s.dir, name+extension), nil
}

// Names returns the profiles' names, in order.
func (s Store) Names() (names []string, _ error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), extension); ok && validName.MatchString(name) {
			names = append(names, name)
		}
	}
	return names, err
}

// Load refuses a file that others can read or write, as ssh does a key.
func (s Store) Load(name string) (flags Flags, _ error) {
	path, err := s.path(name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, explain(name, err)
	}
	defer file.Close()
	if IsOpenToOthers(path) {
		return nil, fmt.Errorf("other users have access to profile %q, which may hold a secret; run: chmod 600 %s", name, path)
	}
	if err := json.NewDecoder(io.LimitReader(format.WithoutBOM(file), maxFileSize)).Decode(&flags); err != nil {
		// The cause may quote a secret.
		return nil, fmt.Errorf("%s is not a profile; write it again with 'ottla profiles set %s'", path, name)
	}
	return flags, nil
}

// IsOpenToOthers reports whether a file's mode lets other users in. Windows has no such modes.
func IsOpenToOthers(path string) bool {
	info, err := os.Stat(path)
	return err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0
}

func explain(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no profile %q; 'ottla profiles' lists them", name)
	}
	return err
}

// Save replaces any profile of that name.
func (s Store) Save(name string, flags Flags) error {
	path, err := s.path(name)
	if err != nil {
		return err
	}
	text, err := json.MarshalIndent(flags, "", "\t")
	if err != nil {
		return err
	}
	return s.write(path, append(text, '\n'))
}

// write goes through a new file, which is private from its first byte and replaces the old one whole.
func (s Store) write(path string, text []byte) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(s.dir, ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(text)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Delete removes a profile. If it was the current one, none is.
func (s Store) Delete(name string) error {
	path, err := s.path(name)
	if err != nil {
		return err
	}
	if err := os.Remove(path); err != nil {
		return explain(name, err)
	}
	if current, err := s.Current(); err != nil || current != name {
		return err
	}
	return s.SetCurrent("")
}

// Current returns the name of the profile that is used when nothing names a cluster, or "".
func (s Store) Current() (string, error) {
	text, err := os.ReadFile(filepath.Join(s.dir, currentFile))
	// A service may run with the HOME of a user whose directory is closed to it.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}

// SetCurrent takes "" for none.
func (s Store) SetCurrent(name string) error {
	return s.write(filepath.Join(s.dir, currentFile), []byte(name+"\n"))
}
