package db

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/partwise/partwise/internal/optionfile"
	"github.com/partwise/partwise/internal/spelling"
)

const clientGroup = "client"

// fileOptions are those that are taken from an option file.
var fileOptions = []string{optUser, optPassword, optHost, optPort, optSocket, optProtocol, optSSLMode, optSSLCA, optSSLCert, optSSLKey}

// The switches that stood for ssl-mode before MySQL 5.7.11. They count only where it is not given.
const (
	optSSL       = "ssl"
	optSkipSSL   = "skip-ssl"
	optSSLVerify = "ssl-verify-server-cert"
)

// readDefaults returns the options of [client] with those of group laid over them.
func readDefaults(path, group string) (options, error) {
	o := options{}
	if path == "" {
		if group != "" {
			return nil, errors.New("the URL names a group but no option file: add &defaults-file=PATH")
		}
		return o, nil
	}
	groups, err := optionfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", optDefaultsFile, err)
	}
	group = strings.ToLower(cmp.Or(group, clientGroup))
	if _, ok := groups[group]; !ok {
		advice := "is it the right file?"
		if nearest, _ := spelling.Nearest(group, slices.Sorted(maps.Keys(groups))); nearest != "" {
			advice = "did you mean group=" + nearest + "?"
		}
		return nil, fmt.Errorf("%s has no group [%s]: %s", path, group, advice)
	}
	for _, option := range slices.Concat(groups[clientGroup], groups[group]) {
		if err := o.take(option); err != nil {
			return nil, fmt.Errorf("%s: %w", option.Place, err)
		}
	}
	o.set(optSSLMode, cmp.Or(o[optSSLMode], o[optSSLVerify], o[optSSL]))
	return o, nil
}

// take ignores the options of other programs, but not one whose loss would
// weaken the connection, nor a slip in one of ours.
func (o options) take(option optionfile.Option) error {
	on := !slices.Contains([]string{"0", "off", "false"}, strings.ToLower(option.Value))
	switch name := option.Name; name {
	case optPassword, "password1":
		if !option.Bare { // which asks the mysql client to prompt
			o.set(optPassword, option.Value)
		}
	case optSSL, optSkipSSL:
		if o[optSSL] = string(sslRequired); on == (name == optSkipSSL) {
			o[optSSL] = string(sslDisabled)
		}
	case optSSLVerify:
		if delete(o, name); on {
			o[name] = string(sslVerifyIdentity)
		}
	case "ssl-capath", "ssl-crl", "ssl-crlpath":
		if !option.Loose && option.Value != "" {
			return fmt.Errorf("partwise does not support %[1]s: name the CAs with ssl-ca, and write loose-%[1]s to go on without it", name)
		}
	default:
		return o.takeValue(option)
	}
	return nil
}

func (o options) takeValue(option optionfile.Option) error {
	nearest, distance := spelling.Nearest(option.Name, fileOptions)
	switch {
	case distance > spelling.Slip, distance > 0 && option.Loose:
	case distance > 0:
		return fmt.Errorf("unknown option: did you mean %s? If it is another program's, put loose- before it", nearest)
	case option.Bare:
		return fmt.Errorf("%[1]s has no value: write %[1]s = VALUE", nearest)
	case nearest == optPort && !validPort(option.Value):
		return errPort
	default:
		o.set(nearest, option.Value)
	}
	return nil
}
