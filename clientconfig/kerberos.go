package clientconfig

import (
	"cmp"
	"strings"

	"github.com/ottla/ottla/internal/login"
	"github.com/ottla/ottla/sasl"
)

const (
	kerberosModule   = "Krb5LoginModule"
	keytabSetting    = "sasl.kerberos.keytab"
	principalSetting = "sasl.kerberos.principal"
	serviceSetting   = "sasl.kerberos.service.name"
)

func takeKerberos(l *loader) (k login.Kerberos) {
	k.Principal, k.Keytab = l.text(principalSetting), l.text(keytabSetting)
	k.ServiceName, k.TicketCache = l.text(serviceSetting), l.text("sasl.kerberos.ticket.cache")
	k.DefaultKeytab = strings.EqualFold(l.text(jaasOnly("useKeyTab")), "true")
	k.TicketCacheFirst = strings.EqualFold(l.text(jaasOnly("useTicketCache")), "true")
	return k
}

func loadKerberos(l *loader, s saslSettings) sasl.Mechanism {
	if login.NewKerberos == nil {
		what := "Kerberos (GSSAPI)"
		if s.stated.value+s.module.value == "" {
			what = "it is not set, which means GSSAPI, and Kerberos"
		}
		failUnlinked(l, s, what, "kerberos")
		return nil
	}
	k := s.kerberos
	if k.Keytab == "" && isNeutral(principalSetting, k.Principal) {
		k.Principal = "" // That is librdkafka's default, which says nothing of whose ticket is in the cache.
	}
	k.Principal = cmp.Or(k.Principal, s.user)
	k.Password, k.AuthorizationID = s.password, s.authorizationID
	m, err := login.NewKerberos(k)
	if err != nil {
		l.fail(s.blame(), "%w", err)
	}
	return m
}
