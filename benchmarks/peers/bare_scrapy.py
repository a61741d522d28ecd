"""The least that a Scrapy spider can be: one request, one item."""

from scrapy import Request, Spider


class BareSpider(Spider):
    name = "bare"

    async def start(self):
        yield Request(self.url)

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
