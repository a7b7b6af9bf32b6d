// Package bootstrap joins an EC2 instance to an EKS cluster. It takes a call of
// bootstrap.sh, discovers what that leaves out, and hands the whole to the
// image's own tool: nodeadm, or bootstrap.sh itself.
package bootstrap

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/kubelet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Call is a command line of bootstrap.sh, with the variables that stand in for its flags.
type Call struct {
	words     []string
	arguments eks.Arguments
	getenv    func(string) string
	name      string
	question  discover.Question
}

// Parse reads the words after the script's name, and refuses what the script would refuse or misread.
func Parse(words []string, getenv func(string) string) (*Call, error) {
	c := &Call{words: words, arguments: eks.SplitArguments(words), getenv: getenv}
	switch others := c.arguments.Others; {
	case c.arguments.Dangling != "":
		return nil, fmt.Errorf("%s needs a value", c.arguments.Dangling)
	case len(others) == 0 || words[others[0]] == "":
		return nil, errors.New("the cluster's name is missing\n\twrite plumbline eks bootstrap NAME")
	case strings.HasPrefix(words[others[0]], "-"):
		flag, _, _ := strings.Cut(words[others[0]], "=")
		return nil, fmt.Errorf("%s is not a flag of bootstrap.sh, which would take it for the cluster's name\n\tcheck its spelling, or put the name first", flag)
	default:
		c.name = words[others[0]]
	}
	c.question.ClusterName = c.name
	return c, errors.Join(c.readAccess(), c.readNetwork(), c.checkOutpost())
}

// value returns what the flag or else its variable says, and which of them.
func (c *Call) value(f eks.Flag) (text, source string) {
	if i, given := c.arguments.Values[f]; given {
		return c.words[i], string(f)
	}
	return c.getenv(f.Variable()), f.Variable()
}

func (c *Call) text(f eks.Flag) string {
	text, _ := c.value(f)
	return text
}

func (c *Call) readAccess() (err error) {
	q := &c.question
	q.Endpoint = c.text(eks.APIServerEndpoint)
	// Any cluster may be given an id, but only a local one goes by it.
	if c.text(eks.EnableLocalOutpost) == "true" {
		q.ClusterID = c.text(eks.ClusterID)
	}
	if text, source := c.value(eks.APIRetryAttempts); text != "" {
		retries, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return fmt.Errorf("%s: %q is not a number of retries", source, text)
		}
		q.Attempts = 1 + int(retries)
	}
	if text, source := c.value(eks.ClusterCA); text != "" {
		q.CA, err = discover.DecodeCA(text, source)
	}
	return err
}

func (c *Call) readNetwork() (err error) {
	given := &c.question.Given
	if text, source := c.value(eks.IPFamily); text != "" {
		if err := given.IPFamily.Value.UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		given.IPFamily.Source = source
	}
	// An IPv6 range decides the family, and an IPv4 one beside it is not used.
	for _, family := range []cluster.Family{cluster.IPv6, cluster.IPv4} {
		text, source := c.value(rangeFlag(family))
		if text == "" {
			continue
		}
		p, err := prefixes.Parse(text)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", source, err)
		case cluster.FamilyOf(p.Addr()) != family:
			return fmt.Errorf("%s: %s is not an %s range\n\tgive it with %s", source, p, family.Title(), rangeFlag(cluster.FamilyOf(p.Addr())))
		case family == cluster.IPv6 && given.IPFamily.Value == cluster.IPv4:
			return fmt.Errorf("%s is ipv4, but %s gives an IPv6 range\n\tleave one of them out", given.IPFamily.Source, source)
		}
		if given.IPFamily.Or(discover.Found[cluster.Family]{Value: family, Source: source}); given.IPFamily.Value == family {
			given.ServiceCIDRs = discover.Found[[]netip.Prefix]{Value: []netip.Prefix{p}, Source: source}
		}
	}
	// The kubelet's own flags beat its configuration, where the script puts DNS.
	if given.ClusterDNS, err = discover.ParseAddresses(c.kubeletFlag("--cluster-dns")); err != nil {
		return err
	}
	if given.NodeIP, err = discover.ParseAddresses(c.kubeletFlag("--node-ip")); err != nil {
		return err
	}
	dns, err := discover.ParseAddresses(c.value(eks.DNSClusterIP))
	given.ClusterDNS.Or(dns)
	return err
}

func rangeFlag(f cluster.Family) eks.Flag {
	return cluster.Pick(f, eks.ServiceIPv4CIDR, eks.ServiceIPv6CIDR)
}

func (c *Call) kubeletFlag(name string) (value, source string) {
	line, source := c.value(eks.KubeletExtraArgs)
	value, _ = kubelet.Flag(line, name)
	return value, name + " in " + source
}

func (c *Call) checkOutpost() error {
	q := &c.question
	if c.text(eks.EnableLocalOutpost) == "true" && q.ClusterID == "" && q.Endpoint != "" && q.CA != nil {
		return fmt.Errorf("%s needs %s", eks.EnableLocalOutpost, eks.ClusterID)
	}
	return nil
}

// Separate rewrites each --flag=value as the two words that the script needs.
// It takes out the flags that own has, for which that says whether they take a value.
func Separate(words []string, own map[string]bool) (script, ours []string) {
	for i := 0; i < len(words); i++ {
		name, value, joined := strings.Cut(words[i], "=")
		takesValue, isOurs := own[name]
		isScripts := slices.Contains(eks.Flags(), eks.Flag(name))
		taken := []string{words[i]}
		if isScripts && joined {
			taken = []string{name, value}
		} else if (isScripts || takesValue) && !joined && i+1 < len(words) {
			i++
			taken = append(taken, words[i])
		}
		if isOurs {
			ours = append(ours, taken...)
		} else {
			script = append(script, taken...)
		}
	}
	return script, ours
}
