package ec2sim

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

var actions = map[string]func(*Cloud, params) ([]element, error){
	"CreateNetworkInterface":          (*Cloud).createENI,
	"AttachNetworkInterface":          (*Cloud).attachENI,
	"DetachNetworkInterface":          (*Cloud).detachENI,
	"DeleteNetworkInterface":          (*Cloud).deleteENI,
	"ModifyNetworkInterfaceAttribute": (*Cloud).modifyENI,
	"CreateTags":                      (*Cloud).createTags,
	"AssignPrivateIpAddresses":        (*Cloud).assignIPv4,
	"UnassignPrivateIpAddresses":      (*Cloud).unassignIPv4,
	"AssignIpv6Addresses":             (*Cloud).assignIPv6,
	"UnassignIpv6Addresses":           (*Cloud).unassignIPv6,
	"DescribeNetworkInterfaces":       (*Cloud).describeENIs,
	"DescribeSubnets":                 (*Cloud).describeSubnets,
	"DescribeInstanceTypes":           (*Cloud).describeInstanceTypes,
}

// ServeHTTP answers the Query API. It reads who signed a request, and does not check the signature.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var answer []element
	err := r.ParseForm()
	_, credential, signed := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	key, _, _ := strings.Cut(credential, "/")
	call := Call{Action: r.Form.Get("Action"), Params: r.Form, At: time.Now()}
	if instance, ok := strings.CutPrefix(key, keyPrefix); ok {
		call.Instance = instance
	}
	switch {
	case err != nil:
		err = refuse("MalformedQueryString", "%v", err)
	case !signed:
		err = &Error{http.StatusUnauthorized, "AuthFailure", "The request is not signed"}
	default:
		answer, err = c.call(call)
	}
	status, body := http.StatusOK, group(call.Action+"Response", append(answer, text("requestId", "lab"))...)
	if errors.Is(err, ErrHangUp) {
		panic(http.ErrAbortHandler)
	} else if err != nil {
		refusal, ok := errors.AsType[*Error](err)
		if !ok {
			refusal = &Error{ErrInternal.Status, ErrInternal.Code, err.Error()}
		}
		status = refusal.Status
		body = group("Response", group("Errors", group("Error", text("Code", refusal.Code), text("Message", refusal.Message))), text("RequestID", "lab"))
	}
	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, xml.Header) // a client that left needs no answer
	_ = xml.NewEncoder(w).Encode(body)
}

func (c *Cloud) call(call Call) (answer []element, err error) {
	var now faults
	c.set(func(f *faults) { now = *f })
	if now.before != nil {
		call.Err = now.before(call)
	}
	if call.Err == nil {
		answer, call.Err = c.perform(call)
		if now.after != nil {
			if err := now.after(call); err != nil {
				call.Err = err
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = append(c.calls, call)
	return answer, call.Err
}

func (c *Cloud) perform(call Call) ([]element, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	action := actions[call.Action]
	if action == nil {
		return nil, refuse("InvalidAction", "The action %s is not valid for this web service.", call.Action)
	}
	if err := c.faults.admit(call); err != nil {
		return nil, err
	}
	if call.Params.Get("DryRun") == "true" {
		return nil, &Error{http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."}
	}
	return action(c, params{call.Params, call.Instance})
}

type params struct {
	url.Values
	caller string
}

// list reads the values of key.1, key.2 and so on.
func (p params) list(key string) []string {
	var values []string
	for i := 1; p.Has(key + "." + strconv.Itoa(i)); i++ {
		values = append(values, p.Get(key+"."+strconv.Itoa(i)))
	}
	return values
}

func (p params) number(key string) (int, error) {
	if !p.Has(key) {
		return 0, nil
	}
	n, err := strconv.Atoi(p.Get(key))
	if err != nil || n < 0 {
		return 0, refuse("InvalidParameterValue", "Value (%s) for parameter %s is invalid.", p.Get(key), key)
	}
	return n, nil
}

func (p params) tags(key string) map[string]string {
	tags := map[string]string{}
	for i := 1; p.Has(fmt.Sprintf("%s.%d.Key", key, i)); i++ {
		tags[p.Get(fmt.Sprintf("%s.%d.Key", key, i))] = p.Get(fmt.Sprintf("%s.%d.Value", key, i))
	}
	return tags
}

// without refuses what EC2 would take and this package would only ignore.
func (p params) without(names ...string) error {
	for key := range p.Values {
		for _, name := range names {
			if key == name || strings.HasPrefix(key, name+".") {
				return refuse("UnsupportedOperation", "The lab's EC2 does not imitate the parameter %s.", name)
			}
		}
	}
	return nil
}

// An element is part of an answer.
type element struct {
	XMLName  xml.Name
	Text     string `xml:",chardata"`
	Children []element
}

func text[T any](name string, value T) element {
	return element{XMLName: xml.Name{Local: name}, Text: fmt.Sprint(value)}
}

func group(name string, children ...element) element {
	return element{XMLName: xml.Name{Local: name}, Children: children}
}

func set[T any](name string, values []T, fields func(T) []element) element {
	list := group(name)
	for _, v := range values {
		list.Children = append(list.Children, group("item", fields(v)...))
	}
	return list
}

var done = []element{text("return", true)}
