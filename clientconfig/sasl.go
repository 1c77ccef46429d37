package clientconfig

import (
	"cmp"
	"strings"

	"github.com/ottla/ottla/sasl"
)

func mechanismsOf(module string) []string {
	return map[string][]string{
		"PlainLoginModule": {"PLAIN"}, "ScramLoginModule": {"SCRAM-SHA-256", "SCRAM-SHA-512"}, "OAuthBearerLoginModule": {"OAUTHBEARER"},
	}[module]
}

func loadSASL(l *loader) sasl.Mechanism {
	const advice = "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER; for another, implement sasl.Mechanism"
	stated, _ := l.take("sasl.mechanism")
	module, hasModule := l.take(loginModule)
	user, password := l.text("sasl.username"), l.text("sasl.password")
	oauth := takeOAuth(l)

	name, fitting := strings.ToUpper(stated.value), mechanismsOf(module.value)
	if name == "" && len(fitting) == 1 {
		name = fitting[0]
	}
	withPassword := map[string]func(user, password string) sasl.Mechanism{
		"PLAIN": sasl.Plain, "SCRAM-SHA-256": sasl.ScramSHA256, "SCRAM-SHA-512": sasl.ScramSHA512,
	}[name]
	switch {
	case name == "":
		l.fail("sasl.mechanism", "it is not set, and Ottla does not have Kafka's default, GSSAPI: "+advice)
	case withPassword == nil && name != "OAUTHBEARER":
		l.refuse(stated, advice)
	case hasModule && fitting == nil:
		l.fail(module.name, "Ottla has PlainLoginModule, ScramLoginModule and OAuthBearerLoginModule, and cannot run another")
	case withPassword == nil:
		return oauthBearer(l, oauth)
	case user == "" || password == "":
		l.fail(cmp.Or(stated.name, module.name), "%s needs a user name and a password: give sasl.username and sasl.password, or sasl.jaas.config", name)
	default:
		return withPassword(user, password)
	}
	return nil
}
