package nomad

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/nomad/api"
)

// meets reports whether the scheduler would let the node through. A constraint on
// how allocations are spread, or with an operator that is not known here, keeps nothing off.
func meets(n *api.Node, c *api.Constraint) bool {
	left, hasLeft := lookUp(n, c.LTarget)
	right, hasRight := lookUp(n, c.RTarget)
	both := hasLeft && hasRight
	switch operator := cmp.Or(c.Operand, "="); operator {
	case "is_set":
		return hasLeft
	case "is_not_set":
		return !hasLeft
	case "=", "==", "is":
		return both && left == right
	case "!=", "not":
		return left != right
	case "<", "<=", ">", ">=":
		return both && ordered(operator, compareWords(left, right))
	case "regexp":
		matches, err := regexp.MatchString(right, left)
		return both && err == nil && matches
	case "set_contains", "set_contains_all":
		return both && !slices.ContainsFunc(words(right), func(w string) bool { return !slices.Contains(words(left), w) })
	case "set_contains_any":
		return both && slices.ContainsFunc(words(right), func(w string) bool { return slices.Contains(words(left), w) })
	case "version":
		have, errHave := version.NewVersion(left)
		want, errWant := version.NewConstraint(right)
		return errHave == nil && errWant == nil && want.Check(have)
	case "semver":
		return both && meetsSemver(left, right)
	default:
		return true
	}
}

// lookUp fills in a node's variable. Any other text stands for itself.
func lookUp(n *api.Node, target string) (value string, found bool) {
	name, isVariable := strings.CutPrefix(target, "${")
	if !isVariable {
		return target, true
	}
	name = strings.TrimSuffix(name, "}")
	switch scope, key, _ := strings.Cut(name, "."); scope {
	case "attr":
		value, found = n.Attributes[key]
	case "meta":
		value, found = n.Meta[key]
	case "node":
		value, found = map[string]string{
			"unique.id": n.ID, "unique.name": n.Name, "datacenter": n.Datacenter, "class": n.NodeClass, "pool": n.NodePool,
		}[key]
	}
	return value, found
}

// compareWords goes by number if both are numbers, and else by letter.
func compareWords(a, b string) int {
	x, errX := strconv.ParseFloat(a, 64)
	y, errY := strconv.ParseFloat(b, 64)
	if errX != nil || errY != nil {
		return cmp.Compare(a, b)
	}
	return cmp.Compare(x, y)
}

func ordered(operator string, order int) bool {
	switch operator {
	case "", "=":
		return order == 0
	case "!=":
		return order != 0
	case "<", ">", "<=", ">=":
		return order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>' || order == 0 && len(operator) == 2
	default:
		return false
	}
}

// meetsSemver differs from the operator "version" in that a pre-release is ordered like any other version.
func meetsSemver(text, bounds string) bool {
	have, err := version.NewVersion(text)
	return err == nil && !slices.ContainsFunc(words(bounds), func(bound string) bool {
		number := strings.TrimLeft(bound, "<>=!")
		limit, err := version.NewSemver(strings.TrimSpace(number))
		return err != nil || !ordered(strings.TrimSuffix(bound, number), have.Compare(limit))
	})
}

func words(list string) []string {
	parts := strings.Split(list, ",")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	return parts
}
