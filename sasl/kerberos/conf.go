package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ottla/ottla/internal/keystore"
)

// maxConfFiles ends a loop of includes.
const maxConfFiles = 256

// conf is a krb5.conf, in the format of MIT's Kerberos.
type conf struct {
	// name is the file or files, for messages.
	name string
	// values has those of each relation in order, under its section, subsections and tag, joined by spaces.
	values map[string][]string
}

// readConf passes over a file that is missing unless one was named and all are, since DNS can stand in for it.
func readConf(file string) (conf, error) {
	named := cmp.Or(file, os.Getenv("KRB5_CONFIG"))
	c := conf{name: cmp.Or(named, defaultConfFile()), values: map[string][]string{}}
	files := filepath.SplitList(c.name)
	if file != "" {
		files = []string{file}
	}
	r := &confReader{values: c.values}
	for _, file := range files {
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := r.read(file); err != nil {
			return c, err
		}
	}
	if named != "" && r.files == 0 {
		return c, fmt.Errorf("there is no %s: name a krb5.conf in KRB5_CONFIG", named)
	}
	return c, nil
}

func defaultConfFile() string {
	if runtime.GOOS == "windows" {
		return filepath.Join(os.Getenv("ProgramData"), "MIT", "Kerberos5", "krb5.ini")
	}
	return "/etc/krb5.conf"
}

type confReader struct {
	values map[string][]string
	files  int
}

func (r *confReader) read(file string) error {
	r.files++
	if r.files > maxConfFiles {
		return fmt.Errorf("%s: krb5.conf includes over %d files; does one include itself?", file, maxConfFiles)
	}
	if info, err := os.Stat(file); err == nil && info.IsDir() {
		return r.readDir(file)
	}
	text, err := keystore.ReadFile(file)
	if err != nil {
		return err
	}
	var path []string // It has the section and the open subsections.
	for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
		path, err = r.readLine(path, strings.TrimSpace(line))
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", file, i+1, err)
		}
	}
	return nil
}

// readDir passes over the backups that editors and package managers leave, as MIT's library does.
func (r *confReader) readDir(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() || name[0] == '.' || strings.ContainsAny(name, ".~#") && !strings.HasSuffix(name, ".conf") {
			continue
		}
		if err := r.read(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// readLine returns the path that holds after the line.
func (r *confReader) readLine(path []string, line string) ([]string, error) {
	words := strings.Fields(line)
	tag, value, isRelation := strings.Cut(line, "=")
	tag, value = strings.TrimRight(tag, "* \t"), strings.TrimSpace(value)
	switch {
	case line == "" || line[0] == '#' || line[0] == ';' || line == "{":
	case len(words) > 1 && (words[0] == "include" || words[0] == "includedir"):
		included := strings.TrimSpace(line[len(words[0]):])
		if _, err := os.Stat(included); words[0] == "includedir" && errors.Is(err, fs.ErrNotExist) {
			break // A file that is copied into a container tends to name a directory that stayed behind.
		}
		return path, r.read(included)
	case line[0] == '[':
		section, _, _ := strings.Cut(line[1:], "]")
		return []string{strings.TrimSpace(section)}, nil
	case len(path) == 0: // Whatever comes before the first section is a comment.
	case line[0] == '}':
		return path[:max(len(path)-1, 1)], nil
	case !isRelation:
		return nil, errors.New("it is not a [section], a name = value or a brace")
	case strings.HasPrefix(value, "{"), value == "" && len(path) == 1 && path[0] == "realms":
		return append(path, tag), nil
	default:
		if path[0] == "domain_realm" {
			tag = strings.ToLower(tag)
		}
		key := strings.Join(path, " ") + " " + tag
		r.values[key] = append(r.values[key], plainValue(value))
	}
	return path, nil
}

// plainValue drops quotation marks, and a comment after the value, which Java allows.
func plainValue(value string) string {
	for _, comment := range []string{" #", "\t#", " ;"} {
		value, _, _ = strings.Cut(value, comment)
	}
	return strings.Trim(value, "\" \t")
}

// get returns the first value of a relation, or "".
func (c conf) get(path ...string) string {
	if values := c.values[strings.Join(path, " ")]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// allows reads a switch of libdefaults that is on unless it is set.
func (c conf) allows(tag string) bool {
	return !slices.Contains([]string{"n", "no", "false", "nil", "0", "off"}, strings.ToLower(c.get("libdefaults", tag)))
}

func (c conf) allowedSkew() time.Duration {
	value := c.get("libdefaults", "clockskew")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	skew, _ := time.ParseDuration(value)
	return cmp.Or(skew, 5*time.Minute)
}

// realmOf returns the realm of a host, or "" if domain_realm has none.
func (c conf) realmOf(host string) string {
	for domain := host; domain != ""; {
		if realm := c.get("domain_realm", domain); realm != "" {
			return realm
		}
		_, domain, _ = strings.Cut(domain, ".")
		if realm := c.get("domain_realm", "."+domain); realm != "" {
			return realm
		}
	}
	return ""
}

// expand fills in the parameters that krb5.conf allows in the name of a keytab or a ticket cache.
func expand(name string) string {
	return strings.NewReplacer(
		"%{uid}", strconv.Itoa(os.Getuid()), "%{USERID}", strconv.Itoa(os.Getuid()), "%{euid}", strconv.Itoa(os.Geteuid()),
		"%{username}", os.Getenv("USER"), "%{TEMP}", os.TempDir(),
	).Replace(name)
}

// fileOf returns the file in the name of a keytab or a ticket cache, which may begin with its type.
func fileOf(name string) string {
	kind, file, _ := strings.Cut(name, ":")
	if strings.EqualFold(kind, "FILE") || kind == "WRFILE" {
		return strings.TrimPrefix(file, "//")
	}
	return name
}
