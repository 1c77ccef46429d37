package api

// A client that is over its quota is answered at once and told how long to wait. Its connection
// is not read for that time, so that a client which does not obey gains nothing (KIP-219).

import (
	"strings"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/server"
)

// byteQuota is one kind of quota on one node.
type byteQuota struct {
	view    *controller.View
	limiter *quota.Limiter
}

func newByteQuota(s *Services, key string) byteQuota {
	return byteQuota{s.View, quota.NewLimiter(key, s.Settings.Static.QuotaWindow)}
}

func (q byteQuota) of(from *server.Client) quota.Allowance {
	return q.limiter.For(q.view.Access().Quotas, strings.TrimPrefix(from.Principal, "User:"), from.ID)
}

// throttle returns the wait in milliseconds, for the response.
func throttle(from *server.Client, wait time.Duration) int32 {
	from.Mute(wait)
	return int32(wait.Milliseconds())
}

// chargeRequest counts the whole of the client's latest request, and returns what throttle does.
func (q byteQuota) chargeRequest(from *server.Client) int32 {
	allowance := q.of(from)
	if !allowance.Limited() {
		return 0
	}
	return throttle(from, allowance.Charge(from.RequestSize, time.Now()))
}
