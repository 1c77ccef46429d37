package conn

import (
	"reflect"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const softwareName = "ottla"

// softwareVersion is this module's version in the running program, which brokers show in their metrics.
var softwareVersion = sync.OnceValue(func() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		ours := strings.TrimSuffix(reflect.TypeFor[Conn]().PkgPath(), "/internal/conn")
		for _, module := range append(build.Deps, &build.Main) {
			if module.Path == ours && strings.HasPrefix(module.Version, "v") {
				// Kafka refuses a version with a plus in it, or a hyphen at its end.
				version, _, _ := strings.Cut(module.Version, "+")
				return strings.TrimRight(version, "-")
			}
		}
	}
	return "unknown"
})

// NameSoftware names this client in req, unless the request names another. Brokers refuse one that names none.
func NameSoftware(req *kmsg.ApiVersionsRequest) {
	if req.ClientSoftwareName == "" {
		req.ClientSoftwareName, req.ClientSoftwareVersion = softwareName, softwareVersion()
	}
}
