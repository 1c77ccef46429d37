package properties_test

import (
	"maps"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/ottla/ottla/internal/properties"
)

const sample = "# a comment that ends in a backslash \\\nname=caf\u00e9\nlist=a, \\\n    b\npath=${HOME}/x\n"

func TestFilesAsPeopleSaveThemReadTheSame(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	latin1, _ := charmap.ISO8859_1.NewEncoder().String(sample)
	want := map[string]string{"name": "caf\u00e9", "list": "a, b", "path": "${HOME}/x"}
	for form, text := range map[string]string{
		"as it is": sample, "BOM": "\ufeff" + sample, "UTF-16": utf16, "Latin-1": latin1,
		"CRLF":               strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":                 strings.ReplaceAll(sample, "\n", "\r"),
		"trailing spaces":    strings.ReplaceAll(sample, "\n", " \t\n"),
		"colons":             strings.ReplaceAll(sample, "=", " : "),
		"escapes":            strings.ReplaceAll(sample, "\u00e9", `\u00e9`),
		"no last newline":    strings.TrimSuffix(sample, "\n"),
		"continued past end": strings.TrimSuffix(sample, "\n") + `\`,
	} {
		if got, err := properties.Parse([]byte(text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %q, %v", form, got, err)
		}
	}
}

func TestABackslashIsKeptOnlyWhereAsked(t *testing.T) {
	got, err := properties.Parse([]byte("raw = C:\\users\\new\\\njava=a\\\\b\\tc"), "raw")
	if want := map[string]string{"raw": `C:\users\new\`, "java": "a\\b\tc"}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWhatIsNotAPropertiesFileIsRefusedWithoutQuotingIt(t *testing.T) {
	for text, want := range map[string]string{
		"secret\x00\x01": "not text", strings.Repeat("secret", 1<<18): "too large", `p=secret\users`: "backslash",
	} {
		if _, err := properties.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.20q: got %v, want %q", text, err, want)
		}
	}
}

func TestJAASEntries(t *testing.T) {
	for value, password := range map[string]string{
		`a.B required username="al" password="p w";`:                      "p w",
		`a.B REQUIRED username = 'al' password = 'say "x";'`:              `say "x";`,
		`a.B required /* who */ username=al password=$1_x; // end`:        "$1_x",
		"a.B optional\n\tusername=\"al\"password=\"\\\"\\\\\\t\\101é\" ;": "\"\\\tAé",
		`a.B required username="al" password="";`:                         "",
	} {
		got, err := properties.JAAS(value)
		if err != nil || got.Module != "a.B" || !maps.Equal(got.Options, map[string]string{"username": "al", "password": password}) {
			t.Errorf("%s: got %q, %v", value, got, err)
		}
	}
	for value, want := range map[string]string{
		``:                                  "login module",
		`a.B password="secret";`:            "required",
		`a.B required password="secret;`:    "not closed",
		`a.B required password=“secret”;`:   "curly",
		`a.B required a="b" "secret";`:      "option number 2",
		`a.B required password=sec;secret;`: "after the semicolon",
	} {
		if _, err := properties.JAAS(value); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func TestTheNearestName(t *testing.T) {
	known := []string{"acks", "linger.ms", "bootstrap.servers", "group.id", "client.id"}
	for name, want := range map[string]string{
		"akcs": "acks", "ack": "acks", "LINGER_MS": "linger.ms", "boostrap.server": "bootstrap.servers",
		"groupid": "group.id", "app.id": "", "home": "", "": "",
	} {
		if got := properties.Nearest(name, known); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{sample, "\xff\xfea\x00=\x00", "a\\u12", "=\n:", "raw=\\"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		settings, _ := properties.Parse(text, "raw")
		for name, value := range settings {
			if value != strings.TrimSpace(value) {
				t.Errorf("%q has the untrimmed value %q", name, value)
			}
		}
	})
}

func FuzzJAAS(f *testing.F) {
	for _, seed := range []string{`a.B required x="y\1" z=w;`, `/* `, `"\`, "\xff=\u0085"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		_, _ = properties.JAAS(value)
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value)
		if got, err := properties.JAAS(`M required p="` + quoted + `";`); err != nil || got.Options["p"] != value {
			t.Errorf("quoted, it reads as %q, %v", got.Options["p"], err)
		}
	})
}

func FuzzJAASFile(f *testing.F) {
	f.Add(`KafkaServer { Module required a="b;" /* c */; Other optional; }; // d`)
	f.Fuzz(func(t *testing.T, text string) {
		sections, _ := properties.JAASFile(text)
		for _, entry := range sections["KafkaServer"] {
			if _, err := properties.JAAS(entry); err != nil {
				t.Errorf("the entry %q: %v", entry, err)
			}
		}
	})
}
