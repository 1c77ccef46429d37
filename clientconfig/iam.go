package clientconfig

import (
	"strings"

	"github.com/ottla/ottla/internal/login"
	"github.com/ottla/ottla/sasl"
)

const (
	profileSetting = "sasl.aws.profile"
	roleSetting    = "sasl.aws.role.arn"
)

func takeIAM(l *loader) (i login.IAM) {
	i.Region, i.Profile = l.text("sasl.aws.region"), l.text(profileSetting)
	i.RoleARN, i.STSRegion = l.text(roleSetting), l.text("sasl.aws.sts.region")
	i.SessionName, i.ExternalID = l.text("sasl.aws.role.session.name"), l.text("sasl.aws.role.external.id")
	i.AccessKeyID, i.SecretAccessKey = l.text(jaasOnly("awsRoleAccessKeyId")), l.text(jaasOnly("awsRoleSecretAccessKey"))
	i.SessionToken = l.text(jaasOnly("awsRoleSessionToken"))
	i.FIPS = strings.EqualFold(l.text(jaasOnly("awsShouldUseFips")), "true")
	return i
}

func loadIAM(l *loader, s saslSettings, mechanism string) sasl.Mechanism {
	i := s.iam
	i.OAuthBearer = mechanism == "OAUTHBEARER"
	if i.RoleARN == "" && i.AccessKeyID != "" {
		l.warn("sasl.jaas.config", "awsRoleAccessKeyId is ignored, as in Java, since no role is assumed")
		i.AccessKeyID, i.SecretAccessKey = "", ""
	}
	switch {
	case login.NewIAM == nil:
		failUnlinked(l, s, "Amazon MSK's IAM", "mskiam")
	case s.authorizationID != "":
		l.fail(authorizationSetting, "IAM has no authorization id: remove it, or assume a role with %s", roleSetting)
	case (i.AccessKeyID == "") != (i.SecretAccessKey == ""):
		l.fail("sasl.jaas.config", "awsRoleAccessKeyId and awsRoleSecretAccessKey go together: give both or neither")
	default:
		return login.NewIAM(i)
	}
	return nil
}
