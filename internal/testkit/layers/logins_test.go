package layers_test

import (
	"slices"
	"testing"
)

func TestAServiceLinksOnlyTheLoginsThatItImports(t *testing.T) {
	libraries := map[string]string{"./sasl/mskiam": "github.com/aws", "./sasl/kerberos": "github.com/jcmturner"}
	for _, imported := range []string{"./sasl", "./sasl/mskiam", "./sasl/kerberos"} {
		linked := goList(t, "-deps", "./producer", "./consumer", "./admin", "./clientconfig", "./broker/brokertest", imported)
		for login, library := range libraries {
			has := slices.ContainsFunc(linked, func(path string) bool { return under(path, library) })
			if has != (login == imported) {
				t.Errorf("a service that imports the SDK, clientconfig and %s links %s: %t", imported, library, has)
			}
		}
	}
}
