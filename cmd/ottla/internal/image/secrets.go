package image

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/internal/properties"
)

const (
	// secretsDir is where the images look for key stores and for the files with their passwords.
	secretsDir    = "/etc/kafka/secrets"
	maxSecretSize = 1 << 20
)

// readSecrets replaces the images' own names for stores and their passwords with Kafka's.
func readSecrets(settings map[string]string, prefix, dir string) error {
	for _, names := range [][2]string{
		{"ssl.keystore.filename", "ssl.keystore.location"},
		{"ssl.truststore.filename", "ssl.truststore.location"},
		{"ssl.key.credentials", "ssl.key.password"},
		{"ssl.keystore.credentials", "ssl.keystore.password"},
		{"ssl.truststore.credentials", "ssl.truststore.password"},
	} {
		from, to := names[0], names[1]
		if settings[from] == "" {
			continue
		}
		settings[to] = filepath.Join(dir, settings[from])
		delete(settings, from)
		if strings.HasSuffix(to, ".location") {
			continue
		}
		password, err := readText(settings[to])
		if err != nil { // The path stays out of the error, since the variable may hold the password itself.
			variable := prefix + strings.ToUpper(strings.ReplaceAll(from, ".", "_"))
			return fmt.Errorf("%s must name a file in %s that holds the password: %w", variable, dir, withoutPath(err))
		}
		settings[to] = strings.TrimSpace(password)
	}
	return nil
}

func withoutPath(err error) error {
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		return failure.Err
	}
	return err
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(format.WithoutBOM(file), maxSecretSize+1))
	if len(text) > maxSecretSize {
		return "", fmt.Errorf("it is over %d bytes", maxSecretSize)
	}
	return string(text), err
}

var jaasOption = regexp.MustCompile(`-Djava\.security\.auth\.login\.config=+["']?(?:file:)?([^\s"']+)`)

// mechanismsOf has the mechanisms that each of Kafka's login modules serves.
var mechanismsOf = map[string][]string{
	"PlainLoginModule":       {"plain"},
	"ScramLoginModule":       {"scram-sha-256", "scram-sha-512"},
	"OAuthBearerLoginModule": {"oauthbearer"},
}

// readLogins returns the settings that stand for the JAAS file in the JVM's options.
// As in Kafka, a listener's own setting comes first, then its section, and then KafkaServer.
func readLogins(jvmOptions string, settings map[string]string) (map[string]string, error) {
	named := jaasOption.FindStringSubmatch(jvmOptions)
	listeners := saslListeners(settings)
	if named == nil || listeners == nil {
		return nil, nil
	}
	text, err := readText(named[1])
	if err != nil {
		return nil, err
	}
	sections, err := properties.JAASFile(text)
	if err != nil {
		return nil, err
	}
	logins := map[string]string{}
	for _, listener := range listeners {
		entries := sections[listener+".KafkaServer"]
		if entries == nil {
			entries = sections["KafkaServer"]
		}
		for _, entry := range entries {
			login, _ := properties.JAAS(entry) // JAASFile has checked it.
			for _, mechanism := range mechanismsOf[login.Module[strings.LastIndex(login.Module, ".")+1:]] {
				if name := "listener.name." + listener + "." + mechanism + ".sasl.jaas.config"; settings[name] == "" {
					logins[name] = entry
				}
			}
		}
	}
	return logins, nil
}

// saslListeners returns their names in lower case. The broker judges what is malformed.
func saslListeners(settings map[string]string) (names []string) {
	protocols := map[string]string{}
	for _, pair := range properties.List(strings.ToLower(settings["listener.security.protocol.map"])) {
		name, protocol, _ := strings.Cut(pair, ":")
		protocols[strings.TrimSpace(name)] = strings.TrimSpace(protocol)
	}
	for _, endpoint := range properties.List(strings.ToLower(settings["listeners"])) {
		name, _, _ := strings.Cut(endpoint, "://")
		if strings.HasPrefix(cmp.Or(protocols[name], name), "sasl_") {
			names = append(names, name)
		}
	}
	return names
}
