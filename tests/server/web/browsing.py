"""Reading a page in Chromium."""

from tests.support.processes import wait_until


def text_of(browser, selector):
    script = "return document.querySelector(arguments[0])?.innerText ?? ''"
    return browser.execute_script(script, selector)


def wait_for_text(browser, selector, text):
    wait_until(lambda: text in text_of(browser, selector), f"{text!r} in {selector}", 120)


def wait_for_script(browser, script):
    return wait_until(lambda: browser.execute_script(f"return {script}"), script, 120)
